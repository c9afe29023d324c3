"""This module picks the way to solve a table model for some visits, and spreads that over threads."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import InputError, RangeError
from logsum.markov.blocks import Block, Visits, make_blocks
from logsum.markov.definition import Definition
from logsum.markov.existence import DivergesIn
from logsum.markov.routes import RouteNetwork, RouteSystem, SolvedRoutes
from logsum.markov.solved import SolvedBlock, SolvedVisits
from logsum.markov.static import PaddedChoices, SolvedLogit
from logsum.run.memory import memory_size
from logsum.run.progress import tracked
from logsum.run.threads import in_order, kept, thread_count

_GOALS_AT_ONCE = 32
_BYTES_A_CHOICE = 64  # in each period of a horizon


class MarkovModel:
    """This holds the blocks of some visits. Only states that they can lead to decide whether the value exists."""

    def __init__(self, definition: Definition, visits: Visits) -> None:
        self.definition, self.visits, self.process = definition, visits, definition.process
        process = self.process
        if process.horizon and _BYTES_A_CHOICE * process.horizon * len(process.state) > memory_size():
            raise InputError(
                f"markov.horizon: {process.horizon:,} periods of {process.size:,} states do not fit in memory."
            )
        definition.refuse_endless(visits.goal)
        self.by_routes = self._has_linear_system()
        self.blocks = make_blocks(definition, visits, apart=self.by_routes)

    def _has_linear_system(self) -> bool:
        """Say whether the linear system in exp(V) holds, and is the quicker way."""
        spec, process, formulas, visits = self.definition.spec, self.process, self.definition.formulas, self.visits
        if spec.discounted or spec.scaled or process.horizon or process.static or (process.outcomes != 1).any():
            return False
        if any(formula and "goal" in formula.reads for formula in (formulas.utility, self.definition.available)):
            return False
        if formulas.terminal and not formulas.terminal.constant:
            return False
        kinds, goals = len(np.unique(visits.person)), len(np.unique(visits.goal))
        if kinds > 1 and (len(process.state) < 1000 or np.bincount(process.component).max() < process.size / 4):
            return False  # many small systems are quicker side by side
        return not process.acyclic or goals > _GOALS_AT_ONCE * kinds

    @cached_property
    def _jobs(self) -> list[tuple[RouteNetwork | None, list[Block]]]:
        if not self.by_routes:
            return [(None, [block]) for block in self.blocks]
        kinds: dict[int, list[Block]] = {}
        for block in self.blocks:
            kinds.setdefault(int(block.person), []).append(block)
        return [
            (network, [network.blocks[index] for index in chunk])
            for network in map(RouteNetwork, kinds.values())
            for chunk in np.array_split(np.arange(len(network.blocks)), -(-len(network.blocks) // _GOALS_AT_ONCE))
        ]

    @cached_property
    def _padded(self) -> dict[Block, PaddedChoices]:
        scored = () if self.visits.choice is None else self.blocks
        return {block: PaddedChoices(block) for block in scored if PaddedChoices.suits(block)}

    def _map[Result](self, theta: Floats, work: Callable[[SolvedVisits], Result]) -> Iterator[Result]:
        factorised: Callable[..., RouteSystem | None] = lambda network: network.factorised(theta)  # noqa: E731
        factorised = kept(factorised, 2 * thread_count()) if self.by_routes else factorised

        def run(job: tuple[RouteNetwork | None, list[Block]]) -> list[Result]:
            network, blocks = job
            if padded := self._padded.get(blocks[0]):
                return [work(SolvedLogit(padded, theta))]
            system = network and factorised(network)
            return list(map(work, system.solve(blocks) if system else (SolvedBlock(block, theta) for block in blocks)))

        if len(self._jobs) == 1 or self._padded:  # too little work to hand to threads
            for job in self._jobs:
                yield from run(job)
            return
        for results in tracked(in_order(run, self._jobs, thread_count()), len(self._jobs)):
            yield from results

    def map[Result](self, theta: Floats, work: Callable[[SolvedVisits], Result]) -> Iterator[Result]:
        """Solve the model in parts, and apply `work` to each. Raise RangeError where it has no value."""
        try:
            yield from self._map(theta, work)
        except DivergesIn as failure:
            raise failure.explained() from None

    def map_blocks[Result](self, theta: Floats, work: Callable[[SolvedBlock], Result]) -> Iterator[Result]:
        """Apply `work` to the whole solution of each block."""
        for results in self.map(theta, lambda solved: list(map(work, solved.blocks()))):
            yield from results

    def by_visit(self, theta: Floats, work: Callable[[SolvedVisits], Floats]) -> Floats:
        """Gather a number for each visit."""
        found = np.empty(len(self.visits.state))
        for rows, values in self.map(theta, lambda solved: (solved.rows, work(solved))):
            found[rows] = values
        return found

    def failure_at(self, theta: Floats) -> DivergesIn | None:
        """Find a block whose value does not exist. Raise RangeError where a formula is undefined."""
        try:
            for _ in self._map(theta, lambda _: None):
                pass
        except DivergesIn as failure:
            return failure
        return None

    def is_well_within_range(self, theta: Floats) -> bool:
        """Say whether the value exists, and the quickest way to it works."""
        try:
            return all(self._map(theta, lambda solved: isinstance(solved, SolvedRoutes) or not self.by_routes))
        except (RangeError, DivergesIn):
            return False

    def refuse_missing(self) -> None:
        """Refuse data that the formulas need and lack."""
        for block in self.blocks:
            block.check_data()

    def feasible(self) -> Bools:
        """Flag the visits whose choice has a probability above 0; or, if they have none, whose V is above -inf."""
        found = np.zeros(len(self.visits.state), bool)
        for block in self.blocks:
            for period, own in enumerate(block.by_period):
                if self.visits.choice is None:
                    found[block.rows[own]] = block.openings[period].alive[block.here[own]]
                else:
                    found[block.rows[own]] = block.open_choices(period)[block.choice[own]]
        return found

    def offered(self) -> Bools:
        """Flag the visits whose choice is available."""
        found = np.zeros(len(self.visits.state), bool)
        for block in self.blocks:
            for period, own in enumerate(block.by_period):
                found[block.rows[own]] = block.available(period)[block.choice[own]]
        return found
