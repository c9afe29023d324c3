"""This module digests a table model's sample and formulas, whatever the order of any table's rows."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, ranges
from logsum.core.formula.tree import ONE, ZERO, Node, Term, parameters_in, variables
from logsum.core.identity import Identity, digest, functional_form, sketch
from logsum.core.streams import mix, open_stream
from logsum.io.ids import stream_keys
from logsum.markov.blocks import Visits
from logsum.markov.definition import Definition
from logsum.markov.formulas import BoundFormula
from logsum.markov.process import Process
from logsum.markov.spec import MarkovSpec
from logsum.markov.variables import RowScope

_MOST_PAIRED = 40  # actions of a nest; a larger one is known by its members alone


def _features(
    definition: Definition, choices: Ints, person: Any, goal: Any, period: Any, whole: bool = False
) -> Floats:
    """Return the linear utility of these choices as [row, free parameter, then the rest]."""
    formula, process = definition.formulas.utility, definition.process
    scope = RowScope(definition.columns, process.state[choices], goal, person, choices, period)
    bound = definition.bind(formula, scope, None) if whole else BoundFormula(formula, scope.lookup, len(choices))
    return np.column_stack([bound.at(np.zeros(len(formula.names))).slopes + 0.0, bound.offset])


def plain_features(definition: Definition, visits: Visits, row: int = 0) -> Floats:
    """Return the linear utility of every choice of the process, for the person, goal and period of one visit."""
    choices = np.arange(len(definition.process.state))
    return _features(definition, choices, visits.person[row], visits.goal[row], int(visits.period[row]), whole=True)


def _bits(values: Floats) -> Array:
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)


def _text_keys(ids: Array) -> Array:
    return stream_keys(ids if ids.dtype.kind == "i" else np.array(list(map(str, ids)), object))


def identify(
    definition: Definition, visits: Visits, person_ids: Array, weights: Floats, has_goals: bool, clustered: bool
) -> Identity:
    """Identify the model and these observations. `person_ids` and `weights` run over the visits."""
    spec, process = definition.spec, definition.process
    state_keys, action_keys = stream_keys(process.state_ids), stream_keys(process.action_ids)[process.action]
    states = mix(state_keys)
    choices = open_stream(action_keys, states[process.state])
    moves = open_stream(choices[process.move_choice], states[process.moves.indices])
    chances = np.append(moves ^ process.moves.data.astype(np.float32).view(np.uint32), choices[process.outcomes == 0])
    codes, distinct = pd.factorize(person_ids)
    parts = [_text_keys(distinct)[codes], state_keys[visits.state], action_keys[visits.choice]]
    parts += [stream_keys(visits.period)] * bool(process.horizon)
    parts += [np.append(state_keys, np.uint64(0))[visits.goal]] * has_goals
    rows = np.zeros(len(codes), np.uint64)
    for part in parts:
        rows = open_stream(rows, part)
    equal = bool(np.ptp(weights) == 0)
    sample = rows if equal else open_stream(rows, weights.astype(np.float32).view(np.uint32).astype(np.uint64))

    keys = {"choice": choices, "state": states, "goal": np.append(states, np.uint64(0))}
    keys["person"] = stream_keys(definition.person_ids) if spec.reads("person") else states
    data = {
        name: digest(int(open_stream(keys[name.partition(".")[0]], _bits(values)).sum()))
        for name, values in definition.columns.items()
        if "." in name
    }
    # Two models that differ in one of these are never tested against each other.
    rules = [spec.available] * (spec.available != ONE)
    rules += [spec.terminal] * (spec.terminal != ZERO and not parameters_in(spec.terminal))
    return Identity(
        sample=digest(int(sample.sum())),
        choices=digest(int(mix(chances).sum()), *rules, *(data.get(name) for name in variables(*rules))),
        independent=equal and not clustered,
        sketch=_sketch(definition, visits, choices, rows),
        form=functional_form(spec.parameters, *labelled_formulas(spec, process), data),
    )


def _sketch(definition: Definition, visits: Visits, choices: Array, rows: Array) -> Floats:
    """Sketch the utility for one visit, and add how each other visit's own choices differ from that."""
    process, spec = definition.process, definition.spec
    if not spec.linear:
        return np.zeros((2 * len(spec.parameters.free) + 34, len(spec.parameters.free) + 1))
    features = plain_features(definition, visits, int(rows.argmin()))
    if not definition.formulas.utility.reads & {"person", "goal", "period"}:
        return sketch(choices, features)
    counts = np.diff(process.choices.first)[visits.state]
    own, visit = ranges(process.choices.first[visits.state], counts), visits.take(np.arange(len(rows)).repeat(counts))
    changes = _features(definition, own, visit.person, visit.goal, visit.period) - features[own]
    return sketch(choices, features) + sketch(open_stream(choices[own], rows.repeat(counts)), changes)


def labelled_formulas(spec: MarkovSpec, process: Process) -> tuple[dict[str, Any], dict[str, Node]]:
    """Return the utilities and the scales. A scale is labelled by what it lies between, whatever its nest is called."""
    utilities = {"markov.utility": spec.utility, "markov.discount": [Term(None, spec.discount)]}
    utilities |= {"markov.terminal": [Term(None, spec.terminal)]} if spec.terminal != ZERO else {}
    scales = {"markov.scale": spec.scale}
    for index, nest in enumerate(spec.nests):
        actions = sorted(map(str, process.action_ids[np.unique(process.action[process.nest == index])]))
        if len(actions) > _MOST_PAIRED:
            scales[f"within {digest(actions)}"] = nest.scale
        else:
            scales |= {f"between {a} and {b}": nest.scale for a, b in combinations(actions, 2)}
    return utilities, scales
