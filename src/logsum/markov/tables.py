"""From the choices and transitions tables to a process."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import Faults, InputError, listing
from logsum.core.formula.kinds import Text, require_number
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import evaluate, variables
from logsum.io.ids import Lookup, number_ids
from logsum.io.tables import Table, open_source, read_number
from logsum.markov.process import Process
from logsum.markov.spec import MarkovSpec

_ROUNDING = 1.5e-4  # of probabilities typed with four decimals


def load_process(spec: MarkovSpec, frames: Mapping[str, Any], faults: Faults) -> Process:
    """Raises its faults together with `faults`."""
    transitions = None
    with faults.catch():
        choices = open_source(spec.sources["choices"], frames, ["state", "action"], rows_needed=True)
    with faults.catch():
        if frames.get("transitions") is not None or spec.sources["transitions"].paths:
            transitions = open_source(spec.sources["transitions"], frames, ["state", "action", "next", "probability"])
    faults.raise_any()
    if transitions is None and choices.heading("next") is None:
        raise InputError(
            f'{choices.label} has no column "next", and [data] names no transitions. One must say where choices lead.'
        )

    certain = np.flatnonzero(choices.cells("next").notna()) if choices.heading("next") else np.zeros(0, np.int64)
    nexts = [choices.cells("next").iloc[certain]] if len(certain) else []
    nexts += [transitions.filled("next")] if transitions else []
    state_ids, (state, *targets) = number_ids([choices.filled("state"), *nexts])
    action_ids, (action,) = number_ids([choices.filled("action")])

    def named(choice: int) -> str:
        return f"state {state_ids[state[choice]]}, action {action_ids[action[choice]]}"

    if (repeated := pd.Series(state * len(action_ids) + action).duplicated().to_numpy()).any():
        rows = np.flatnonzero(repeated)
        raise InputError(*(f"{choices.place(row)}: {named(row)} is repeated." for row in rows[:5]))
    sources, chances = certain, np.ones(len(certain))
    if transitions:
        ids = state_ids, action_ids, state, action
        listed, probabilities = _listed_moves(transitions, find_choices(*ids, transitions), faults)
        faults.raise_any()
        sources, chances = np.append(sources, listed), np.append(chances, probabilities)
    moves = sparse.csr_array(
        (chances, (sources, np.concatenate([certain[:0], *targets]))), (len(state), len(state_ids))
    )
    moves.eliminate_zeros()
    totals = moves.sum(axis=1)
    for choice in np.flatnonzero(np.abs(totals - 1) > _ROUNDING)[:5].tolist():
        problem = f"its probabilities sum to {totals[choice]:.6g}, not 1" if totals[choice] else "it has no next state"
        if totals[choice] > 1 and choice in certain:
            problem = f"it has both a next in {choices.label} and transitions"
        faults.add(f"{(transitions or choices).label}: {named(choice)}: {problem}.")
    features = _features(spec, choices, {"state": (state_ids, state), "action": (action_ids, action)}, faults)
    if (undefined := np.flatnonzero(~np.isfinite(features).all(axis=1))).size:
        faults.add(
            f"markov.utility: is missing or infinite for {listing([f'({named(c)})' for c in undefined[:99]], 3)}."
        )
    faults.raise_any()
    moves.data /= np.repeat(totals, np.diff(moves.indptr))

    rank, acyclic = _ranks(state, moves)
    order = np.argsort(rank[state], kind="stable")
    moves = sparse.csr_array((moves.data, rank[moves.indices], moves.indptr), moves.shape)[order]
    return Process(
        state_ids[np.argsort(rank)],
        action_ids,
        rank[state][order],
        action[order],
        moves,
        features[order, :-1],
        features[order, -1],
        spec.discount,
        spec.horizon,
        acyclic,
    )


def find_choices(state_ids: Array, action_ids: Array, state: Ints, action: Ints, table: Table) -> Ints:
    """The choice that each row of `table` names, or -1."""
    states, actions = Lookup(state_ids).find(table.cells("state")), Lookup(action_ids).find(table.cells("action"))
    found = pd.Index(state * len(action_ids) + action).get_indexer(states * len(action_ids) + actions)
    return np.where((states >= 0) & (actions >= 0), found, -1)


def _listed_moves(table: Table, choices: Ints, faults: Faults) -> tuple[Ints, Floats]:
    probabilities = table.numbers("probability")

    def named(row: int) -> str:
        return f"{table.place(row)}: state {table.cells('state').iloc[row]}, action {table.cells('action').iloc[row]}"

    for row in np.flatnonzero(choices < 0)[:5].tolist():
        faults.add(f"{named(row)} is not among the choices.")
    for row in np.flatnonzero(~(probabilities >= 0))[:5].tolist():
        faults.add(f"{named(row)} has the probability {probabilities[row]:g}.")
    return choices, probabilities


def _features(spec: MarkovSpec, choices: Table, ids: Mapping[str, tuple[Array, Ints]], faults: Faults) -> Floats:
    """[choice, free parameter], and a last column for the rest of the utility."""
    columns: dict[str, Floats] = {}
    texts: dict[str, Text] = {}
    names, unread = spec.parameters.names, len(faults.messages)
    features = np.zeros((len(choices), len(names) + 1), order="F")
    for name in variables(*(term.feature for term in spec.utility)):
        with faults.catch("markov.utility"):
            if name not in ids:
                columns[name], first_text = choices.column(name.partition(".")[2])
                texts |= {name: Text(f"{name} holds text ({first_text})")} if first_text else {}
                continue
            labels, index = ids[name]
            if labels.dtype.kind == "i":
                columns[name] = labels[index].astype(float)
                continue
            numbers = [read_number(label) for label in labels]
            values = [text_code(label) if x is None or x != x else x for label, x in zip(labels, numbers, strict=True)]
            columns[name] = np.array(values)[index]
            if words := [labels[i] for i in np.unique(index) if numbers[i] is None or numbers[i] != numbers[i]]:
                texts[name] = Text(
                    f'{name} holds text ("{words[0]}")', labels.tolist(), len(words) < len(np.unique(index))
                )
    for term in spec.utility if len(faults.messages) == unread else ():
        with faults.catch("markov.utility"), np.errstate(all="ignore"):
            require_number(term.feature, texts.get)
            features[:, names.index(term.parameter) if term.parameter else -1] += evaluate(
                term.feature, columns.__getitem__
            )
    return features


def _ranks(state: Ints, moves: sparse.csr_array) -> tuple[Ints, bool]:
    """New numbers for the states: ends last, and if there is no cycle, each after all that it leads to."""
    size, origins = moves.shape[1], np.repeat(state, np.diff(moves.indptr))
    graph = sparse.csr_array((moves.data, (origins, moves.indices)), (size, size))
    components = csgraph.connected_components(graph, connection="strong")[1]  # numbered as they are finished
    acyclic = bool((components[moves.indices] < components[origins]).all())
    is_end = np.bincount(state, minlength=size) == 0
    return np.argsort(np.lexsort([components * acyclic, is_end])), acyclic
