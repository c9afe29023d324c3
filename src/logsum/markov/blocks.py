"""This module cuts a table model into the blocks that it is solved in.

A *group* is the persons who share a solve: they have one goal, and agree on all that the formulas derive from them.
A *block* is one graph to solve. A large process makes a block for each group. For small ones, a block lays the
groups' own copies side by side, each with only the components that its persons are in, so that thousands of groups
still take few array operations.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from logsum.core.arrays import Bools, Floats, Ints, Members, ranges, rows_by
from logsum.core.errors import BEYOND_RANGE, InputError, RangeError, listing
from logsum.markov.bellman import BellmanTables, Openings
from logsum.markov.definition import Definition
from logsum.markov.formulas import BoundFormula, Evaluated, Formula
from logsum.markov.linear import Chooser
from logsum.markov.process import ANY_END, NO_NEST, Graph, Process, flags, reached
from logsum.markov.solutions import Hints
from logsum.markov.variables import RowScope

_BLOCK_CHOICES = 40_000  # so that a block's arrays stay in the cache
_LARGE_GROUP = 4000  # choices
_MOST_HINT_BYTES = 3e8


class Visits(NamedTuple):
    """Each row is a person at a state: an observation, or the start of an episode."""

    person: Ints  # the first who is like them
    goal: Ints
    state: Ints
    period: Ints  # 0 without a horizon
    choice: Any = None  # what they chose, if that is known

    def take(self, rows: Any) -> "Visits":
        return Visits._make(None if values is None else values[rows] for values in self)


@dataclass(frozen=True, eq=False)
class Subgraph:
    """This is a graph made of parts of the process."""

    process: Process
    graph: Graph
    states: Ints  # [state] in the process
    choices: Ints  # [choice] in the process
    group: Ints | None = None  # [state] or None where the graph is the process itself

    @cached_property
    def choice_order(self) -> Ints:
        """Order the choices by state and by their action's name, so that draws do not follow the rows' order."""
        return np.lexsort([self.process.action_rank[self.choices], self.graph.state])

    @cached_property
    def move_order(self) -> Ints:
        """Order the moves by choice and then by the name of their next state."""
        return np.lexsort([self.process.state_rank[self.states[self.graph.moves.indices]], self.graph.move_choice])


class Block:
    """This holds a graph, the groups that its states belong to, and their visits."""

    def __init__(self, definition: Definition, layout: Subgraph, visits: Visits, rows: Ints, here: Ints) -> None:
        """Take these `rows` of `visits`. `here` is the graph's state for each of them."""
        self.definition, self.layout, self.graph = definition, layout, layout.graph
        self.siblings = 1  # the model's number of blocks
        self.tangent: tuple[Floats, Floats, Floats] | None = None  # theta, V and its slopes, as last computed
        self.rows, self.here, self.period = rows, here, visits.period[rows]
        self.by_period: list[Any] = [...] if definition.periods == 1 else rows_by(self.period, definition.periods)
        if visits.choice is not None:
            offset = visits.choice[rows] - layout.process.choices.first[visits.state[rows]]
            self.choice = self.graph.choices.first[here] + offset
        example = rows[0]  # a visit of each state's group
        if layout.group is not None:
            example = rows[np.unique(layout.group[here], return_index=True)[1]][layout.group]
        self.person, self.goal = visits.person[example], visits.goal[example]  # [state], or one for all
        self._bound: dict[Any, BoundFormula] | None = None if layout.group is None else {}

    def _states(self, key: str) -> Any:
        """Return the state of each row of a table."""
        return {"utility": self.graph.state, "nest_scale": self.graph.options.owner}.get(key, ...)

    def bound(self, key: str, formula: Formula, period: int = 0) -> BoundFormula:
        """Bind a formula to the rows of the table `key`."""
        graph, layout, states = self.graph, self.layout, self._states(key)
        goal, person = (own[states] if np.ndim(own) else own for own in (self.goal, self.person))
        nest = graph.nest[graph.members.first[:-1]] if key == "nest_scale" and graph.nest is not None else None
        state = states if layout.group is None and states is not ... else layout.states[states]
        scope = RowScope(self.definition.columns, state, goal, person, layout.choices, period, nest)
        return self.definition.bind(formula, scope, self._bound)

    @cached_property
    def at_goal(self) -> Bools:
        return self.layout.states == self.goal

    @cached_property
    def ends(self) -> Bools:
        """Flag the states at which an episode ends, where that end counts."""
        return self.at_goal | (np.arange(self.graph.size) >= self.graph.deciding) & (self.goal == ANY_END)

    def available(self, period: int) -> Bools:
        """Flag the choices that are on offer. None is at the goal."""
        offered = ~self.at_goal[self.graph.state]
        if formula := self.definition.available:
            bound = self.bound("utility", formula, period)
            self.refuse_missing("markov.available", "utility", bound, offered)
            offered &= bound.offset != 0
        return offered

    @cached_property
    def openings(self) -> list[Openings]:
        """Find what can be chosen in each period. A choice that might lead to a dead end cannot."""
        graph, definition = self.graph, self.definition
        if not (definition.process.horizon or graph.static):
            return [self._stationary_openings()]
        found: list[Openings] = []
        alive = self.ends | (np.arange(graph.size) < graph.deciding)
        for period in reversed(range(definition.periods)):
            open_choices = self.available(period) & (graph.moves @ ~alive == 0)
            own = self._openings(open_choices)
            found.append(found[-1] if found and np.array_equal(found[-1].closed, own.closed) else own)
            alive = own.alive
        return found[::-1]

    def _openings(self, open_choices: Bools) -> Openings:
        moving = self.graph.any_of(open_choices)
        return Openings(np.flatnonzero(~open_choices), moving, moving | self.ends)

    @cached_property
    def _undiscounted(self) -> Any:
        """Tell, by state or for all, whether going on for ever is worth nothing."""
        formula = self.definition.formulas.discount
        if formula is None or not formula.constant:
            return not self.definition.spec.discounted
        return self.bound("discount", formula).offset == 1

    def _stationary_openings(self) -> Openings:
        graph, offered = self.graph, self.available(0)
        alive = self.ends | (np.arange(graph.size) < graph.deciding)
        while True:
            open_choices = offered & (graph.moves @ ~alive == 0)
            still = self._nearest_first(open_choices) if np.any(self._undiscounted) else None
            still = graph.any_of(open_choices) | self.ends if still is None else flags(still, graph.size)
            if np.ndim(self._undiscounted):
                still = np.where(self._undiscounted, still, graph.any_of(open_choices) | self.ends)
            if (still == alive).all():
                break
            alive = still
            if graph.certain and np.all(self._undiscounted):
                break
        open_choices = offered & alive[graph.state] & (graph.moves @ ~alive == 0)
        if self.definition.may_diverge:  # a cycle that nobody can get to has no say in whether the value exists
            open_choices &= flags(reached(graph.links(open_choices), np.unique(self.here)), graph.size)[graph.state]
        return self._openings(open_choices)

    def _nearest_first(self, open_choices: Bools) -> Ints:
        """List the states from which these choices can end the episode."""
        last = self.ends | self.graph.any_of(open_choices & (self.graph.outcomes == 0))
        return reached(self.graph.links(open_choices).T, np.flatnonzero(last))

    def open_choices(self, period: int = 0) -> Bools:
        return ~flags(self.openings[period].closed, len(self.graph.state))

    @cached_property
    def hints(self) -> Hints:
        largest = None if self.layout.group is None else int(np.bincount(self.layout.process.component).max())
        return Hints(Chooser(largest, keeps_factors=self.siblings == 1), self._sweep_order)

    def has_room_for(self, array: Floats) -> bool:
        """Say whether every block could keep an array of this size between solutions."""
        return self.siblings == 1 or array.nbytes * self.siblings < _MOST_HINT_BYTES

    def _sweep_order(self) -> Ints:
        order = self._nearest_first(self.open_choices())
        return order[self.openings[0].moving[order]]

    def _needed(self, key: str, period: int) -> Bools:
        """Flag the rows of a table that the solution reads."""
        graph, moving = self.graph, self.openings[period].moving
        if key == "utility":
            return self.open_choices(period)
        if key == "nest_scale":
            assert graph.nest is not None
            return graph.members.sums(self.open_choices(period) & (graph.nest != NO_NEST)) > 0
        if key != "terminal":
            return moving
        arrived, last = self.open_choices(period) @ graph.moves > 0, period + 1 == self.definition.process.horizon
        return (arrived | flags(self.here, graph.size)) & self.ends | arrived & last

    def _describe(self, key: str, rows: Ints) -> str:
        layout, process = self.layout, self.layout.process
        if key == "utility":
            choices = np.unique(layout.choices[rows]).tolist()
            return listing([*(f"({process.name(choice)})" for choice in choices[:3]), *choices[3:]], 3)
        return "state " + listing(process.state_ids[np.unique(layout.states[self._states(key)][rows])].tolist(), 3)

    def _where(self, key: str, row: int) -> str:
        if key != "nest_scale":
            return f"markov.{key}"
        assert self.graph.nest is not None
        return f"nests.{self.definition.spec.nests[self.graph.nest[self.graph.members.first[row]]].name}.scale"

    def refuse_missing(self, where: str | None, key: str, bound: BoundFormula | Evaluated, needed: Bools) -> None:
        """Refuse a formula that has no value in some needed row of the table `key`."""
        if len(rows := bound.missing[needed[bound.missing]]):
            where = where or self._where(key, rows[0])
            raise InputError(
                f"{where}: is missing or infinite for {self._describe(key, rows)}{self._who(key, rows, bound.formula)}."
            )

    def _who(self, key: str, rows: Ints, formula: Formula) -> str:
        if "person" not in formula.reads:
            return ""
        person = np.broadcast_to(self.person, self.graph.size)[self._states(key)][rows[0]]
        return f", as for person {self.definition.person_ids[person]}"

    def tables(self, theta: Floats, checked: bool = True) -> list[BellmanTables]:
        """Evaluate the formulas for each period. Raise RangeError if the solution needs a value that is not valid."""
        formulas = self.definition.formulas
        found: list[BellmanTables] = []
        for period in range(self.definition.periods):
            if not found:
                found.append(
                    BellmanTables(*(f and self.bound(key, f).at(theta) for key, f in formulas._asdict().items()))
                )
            elif "period" in formulas.utility.reads:
                found.append(found[0]._replace(utility=self.bound("utility", formulas.utility, period).at(theta)))
            else:
                found.append(found[0])
            for key, table in found[-1]._asdict().items():
                if checked and table and (len(table.invalid) or len(table.missing)):
                    self._refuse_invalid(key, table, period)
        return found

    def check_data(self) -> None:
        """Refuse data that the solution needs and lacks, whatever the parameters."""
        for key, formula in self.definition.formulas._asdict().items():
            for period in range(self.definition.periods) if formula else ():
                if len((bound := self.bound(key, formula, period)).missing):
                    self.refuse_missing(None, key, bound, self._needed(key, period))

    def _refuse_invalid(self, key: str, table: Evaluated, period: int) -> None:
        needed = self._needed(key, period)
        self.refuse_missing(None, key, table, needed)
        if not (bad := needed[table.invalid]).any():
            return
        rows, value = table.invalid[bad], table.invalid_values[bad][0]
        if abs(value) >= 1e100 and not table.formula.curved:
            raise RangeError(BEYOND_RANGE)
        problem = "is missing or undefined" if np.isnan(value) else f"is {value + 0.0:.6g}"
        if table.formula.above < value <= table.formula.at_most:
            problem = "has no finite slope"
        rule = {"discount": " It must be from 0 to 1.", "utility": "", "terminal": ""}.get(key, " It must be above 0.")
        place = f" for {self._describe(key, rows)}" * bool(table.formula.reads - {"person", "(nest)"})
        raise RangeError(
            f"{self._where(key, rows[0])}: {'at these parameter values it ' * (not table.formula.constant)}{problem}"
            f"{place}{self._who(key, rows, table.formula)}.{rule}"
        )

    def values_of(self, tables: BellmanTables) -> BellmanTables:
        """Take the numbers from evaluated formulas, for the solver."""
        values = BellmanTables(*(table and table.values for table in tables))
        return values if tables.discount else values._replace(discount=self.definition.spec.discount.value)


def slopes_of(tables: BellmanTables) -> BellmanTables:
    """Take the slopes from evaluated formulas. Those that read no free parameter have none, but for the utility."""
    return BellmanTables(
        tables.utility.slopes, *(t.slopes if t and not t.formula.constant else None for t in tables[1:])
    )


def make_blocks(definition: Definition, visits: Visits, apart: bool = False) -> list[Block]:
    """Cut the work for these visits into blocks. With `apart`, each group has its own."""
    process = definition.process
    whole = Subgraph(process, process, np.arange(process.size), np.arange(len(process.state)))
    keys = visits.person * (process.size + 1) + visits.goal
    if not len(keys) or (keys == keys[0]).all():
        return [Block(definition, whole, visits, np.arange(len(keys)), visits.state)] if len(keys) else []
    distinct, group = np.unique(keys, return_inverse=True)
    components = int(process.component.max()) + 1
    owner, component = np.divmod(np.unique(group * components + process.component[visits.state]), components)
    sizes = np.bincount(owner, np.bincount(process.component[process.state])[component])
    alone = apart | (sizes >= max(_LARGE_GROUP, len(process.state) / 2))
    rows_of, blocks = Members(group, len(distinct)), []
    for index in np.flatnonzero(alone):
        rows = rows_of.of(np.array([index]))
        blocks.append(Block(definition, whole, visits, rows, visits.state[rows]))
    batch = np.where(alone, -1, np.cumsum(sizes * ~alone) // _BLOCK_CHOICES)
    states_of = Members(process.component[: process.deciding], components)
    for index in np.unique(batch[~alone]):
        groups, parts = np.flatnonzero(batch == index), batch[owner] == index
        rows = np.sort(rows_of.of(groups))
        owners = np.searchsorted(groups, owner[parts]).repeat(states_of.counts[component[parts]])
        deciding = np.sort(owners * process.size + states_of.of(component[parts]))
        layout, here = _side_by_side(
            process, deciding, np.searchsorted(groups, group[rows]) * process.size + visits.state[rows]
        )
        blocks.append(Block(definition, layout, visits, rows, here))
    for block in blocks:
        block.siblings = len(blocks)
    return blocks


def _side_by_side(process: Process, deciding: Ints, visited: Ints) -> tuple[Subgraph, Ints]:
    """Lay out these sorted copies of states, each given as group * size + state. Also find the `visited` among them."""
    group, states = np.divmod(deciding, process.size)
    counts = np.diff(process.choices.first)[states]
    choices, state = ranges(process.choices.first[states], counts), np.arange(len(states)).repeat(counts)
    moves = process.moves[choices]
    wanted = np.append(group[state].repeat(np.diff(moves.indptr)) * process.size + moves.indices, visited)
    is_end = wanted % process.size >= process.deciding
    ends = np.unique(wanted[is_end])
    found = np.where(is_end, len(deciding) + np.searchsorted(ends, wanted), np.searchsorted(deciding, wanted))
    moves = sparse.csr_array((moves.data, found[: moves.nnz], moves.indptr), (len(choices), len(deciding) + len(ends)))
    graph = Graph(state, None if process.nest is None else process.nest[choices], moves, process.acyclic)
    group, states = np.divmod(np.append(deciding, ends), process.size)
    return Subgraph(process, graph, states, choices, group), found[moves.nnz :]
