"""This module turns the tables of choices, transitions and states into a process."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.io.derive import compared_columns, open_extended
from logsum.io.ids import Lookup, number_ids, spelling
from logsum.io.tables import Table, open_source
from logsum.markov.kernels import finishing_order
from logsum.markov.process import NO_NEST, Process, flags
from logsum.markov.spec import MarkovSpec

_ROUNDING = 1.5e-4  # of probabilities typed with four decimals


@dataclass(frozen=True)
class ProcessTables:
    """This holds a process, with the tables that its formulas read."""

    process: Process
    choices: Table
    states: Table | None
    state_rows: Ints  # [state] in `states`, or -1
    declared: Bools  # [state] is an end because the model says so

    @cached_property
    def ends(self) -> Array:
        """Return the ids of the ends, sorted."""
        return np.sort(self.process.state_ids[self.process.deciding :])

    def refuse_stray_ends(self, goals: Ints) -> None:
        """Refuse ends that are neither declared nor somebody's goal.

        In a discounted model an end is seldom meant, and its value of 0 competes with going on for ever.
        """
        process = self.process
        stray = ~(self.declared | flags(goals[goals >= 0], process.size))
        stray[: process.deciding] = False
        if (moves := np.flatnonzero(stray[process.moves.indices])).size:
            names = np.sort(process.state_ids[np.unique(process.moves.indices[moves])]).tolist()
            raise InputError(
                f"{self.choices.label} has no choices in state {listing(names)}, though moves lead there, as from "
                f"({process.name(process.move_choice[moves[0]])}). Give such a state choices. If it is meant to end "
                'the episode, declare it: list it in ends under [markov], or give the states a true "end" column.'
            )


def is_given(spec: MarkovSpec, frames: Mapping[str, Any], name: str) -> bool:
    """Say whether the model file or the caller names this table."""
    return frames.get(name) is not None or bool(spec.sources[name].paths)


def spelt_columns(spec: MarkovSpec) -> list[str]:
    """List the columns that may hold ids, whose spelling counts."""
    return [*compared_columns(node for _, node in spec.formulas()), *filter(None, [spec.cluster])]


def load_process(spec: MarkovSpec, frames: Mapping[str, Any], faults: Faults) -> ProcessTables:
    """Read the process. Its faults are raised together with `faults`."""
    transitions = states = None
    spelt = spelt_columns(spec)
    with faults.catch():
        choices = open_extended(spec.sources["choices"], frames, ["state", "action"], spelt)
    with faults.catch():
        if is_given(spec, frames, "transitions"):
            transitions = open_source(spec.sources["transitions"], frames, ["state", "action", "next", "probability"])
    with faults.catch():
        if is_given(spec, frames, "states"):
            states = open_extended(spec.sources["states"], frames, ["state"], spelt)
    faults.raise_any()

    certain = np.flatnonzero(choices.cells("next").notna()) if choices.heading("next") else np.zeros(0, np.int64)
    nexts = [choices.cells("next").iloc[certain]] if len(certain) else []
    nexts += [transitions.filled("next")] if transitions else []
    state_ids, (state, *targets) = number_ids([choices.filled("state"), *nexts])
    action_ids, (action,) = number_ids([choices.filled("action")])

    def named(choice: int) -> str:
        return f"state {state_ids[state[choice]]}, action {action_ids[action[choice]]}"

    if not (keys := pd.Index(state * len(action_ids) + action)).is_unique:
        rows = np.flatnonzero(keys.duplicated())
        raise InputError(*(f"{choices.place(row)}: {named(row)} is repeated." for row in rows[:5]))
    sources, chances = certain, np.ones(len(certain))
    if transitions:
        found = Lookup(state_ids).find(transitions.cells("state")), Lookup(action_ids).find(transitions.cells("action"))
        listed = find_choices(state, action, *found)
        sources, chances = np.append(sources, listed), np.append(chances, _probabilities(transitions, listed, faults))
    declared, state_rows = _read_states(spec, states, state_ids, faults)
    nest = _nests(spec, action_ids, faults)[action]
    faults.raise_any()
    moves = sparse.csr_array((chances, (sources, np.concatenate([state[:0], *targets]))), (len(state), len(state_ids)))
    moves.eliminate_zeros()
    totals = moves.sum(axis=1)
    for choice in np.flatnonzero(flags(sources, len(state)) & (np.abs(totals - 1) > _ROUNDING))[:5].tolist():
        problem = f"its probabilities sum to {totals[choice]:.6g}, not 1"
        if totals[choice] > 1 and choice in certain:
            problem = f"it has both a next in {choices.label} and transitions"
        faults.add(f"{(transitions or choices).label}: {named(choice)}: {problem}.")
    if not len(row := np.flatnonzero(~declared[state])):
        faults.add("every state is an end, so nothing is ever chosen.")
    faults.raise_any()
    moves.data /= np.repeat(totals, np.diff(moves.indptr))

    rank, acyclic = _ranks(state[row], moves[row] if declared.any() else moves)
    row = row[np.argsort(rank[state[row]] * (len(spec.nests) + 1) + nest[row], kind="stable")]
    moves = sparse.csr_array((moves.data, rank[moves.indices], moves.indptr), moves.shape)[row]
    old = np.argsort(rank)
    graph = rank[state[row]], nest[row] if spec.nests else None, moves, acyclic
    process = Process(*graph, state_ids[old], action_ids, action[row], row, spec.horizon)
    return ProcessTables(process, choices, states, state_rows[old], declared[old])


def find_choices(state: Ints, action: Ints, states: Ints, actions: Ints) -> Ints:
    """Find each pair of `states` and `actions` among the choices, or give -1."""
    width = int(action.max()) + 1
    found = pd.Index(state * width + action).get_indexer(states * width + actions)
    return np.where((states >= 0) & (actions >= 0) & (actions < width), found, -1)


def _probabilities(table: Table, choices: Ints, faults: Faults) -> Floats:
    probabilities = table.numbers("probability")

    def named(row: int) -> str:
        return f"{table.place(row)}: state {table.cells('state').iloc[row]}, action {table.cells('action').iloc[row]}"

    for row in np.flatnonzero(choices < 0)[:5].tolist():
        faults.add(f"{named(row)} is not among the choices.")
    for row in np.flatnonzero(~(probabilities >= 0))[:5].tolist():
        faults.add(f"{named(row)} has the probability {probabilities[row]:g}.")
    return probabilities


def find_named(names: tuple[Any, ...], ids: Array, where: str, what: str, faults: Faults) -> Ints:
    """Find the ids that the user names under the key `where`."""
    found = Lookup(ids).find(names) if names else np.zeros(0, np.int64)
    for name in [name for name, position in zip(names, found, strict=True) if position < 0][:5]:
        faults.add(f'{where}: there is no {what} "{name}".{suggestion(spelling(name), ids[:2000].tolist())}')
    return found[found >= 0]


def _read_states(spec: MarkovSpec, states: Table | None, ids: Array, faults: Faults) -> tuple[Bools, Ints]:
    """Return which states are declared ends, and each state's row of `states`."""
    declared, rows = flags(find_named(spec.ends, ids, "markov.ends", "state", faults), len(ids)), np.full(len(ids), -1)
    if states is None:
        return declared, rows
    found = Lookup(ids).find(states.filled("state"))
    for row in np.flatnonzero(pd.Index(found).duplicated() & (found >= 0))[:5].tolist():
        faults.add(f"{states.place(row)}: state {ids[found[row]]} is repeated.")
    rows[found[found >= 0]] = np.flatnonzero(found >= 0)
    if (found < 0).all():
        faults.add(f"{states.label} has none of the model's states, such as {listing(ids[:3].tolist())}.")
    with faults.catch():
        if states.heading("end"):
            declared |= np.append(np.nan_to_num(states.numbers("end")) != 0, False)[rows]
    return declared, rows


def _nests(spec: MarkovSpec, action_ids: Array, faults: Faults) -> Ints:
    """Return the nest of each action."""
    nest = np.full(len(action_ids), NO_NEST)
    for index, own in enumerate(spec.nests):
        actions = find_named(own.actions, action_ids, f"nests.{own.name}.actions", "action", faults)
        for action in actions[nest[actions] != NO_NEST].tolist():
            other = spec.nests[nest[action]].name
            faults.add(f"nests.{own.name}.actions: {action_ids[action]} is in {other} too. An action has one nest.")
        nest[actions] = index
    return nest


def _ranks(state: Ints, moves: sparse.csr_array) -> tuple[Ints, bool]:
    """Number the states anew: ends last, and if there is no cycle, each after all that it leads to."""
    size, origins = moves.shape[1], np.repeat(state, np.diff(moves.indptr))
    graph = sparse.csr_array((moves.data, (origins, moves.indices)), (size, size))
    order, arrays = np.full(size, -1, np.int64), (own.astype(np.int64) for own in (graph.indptr, graph.indices))
    acyclic = finishing_order(*arrays, order, *np.empty((2, size), np.int64))
    is_end = np.bincount(state, minlength=size) == 0
    return np.argsort(np.lexsort([order * acyclic, is_end])), acyclic
