"""This module solves a table model in each class, and averages over the random terms."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import ZERO, number, parameter, parameters_in
from logsum.core.mixture import LATENT, in_class
from logsum.markov.answers import Answers, Question
from logsum.markov.definition import Definition
from logsum.mixture import nodes

_NUMBERS = ("value", "q", "probability", "expected")


def mixed_answers(question: Question, people: Any, theta: Floats) -> Answers:
    """Answer the question of a stand-in. A class's flows are those of its share of the `people`, if there are any."""
    mixture = question.definition.spec.mixture
    assert mixture is not None
    shares = np.exp(people.membership.at(theta, np.arange(len(people.person_ids))).logs) if people else None
    found = {
        name: _in_class(question, name, theta, None if shares is None else shares[:, index])
        for index, name in enumerate(mixture.classes)
    }

    def stacked(table: int) -> pd.DataFrame | None:
        frames = {name: frame for name, own in found.items() if (frame := own[table]) is not None}
        if not frames or not mixture.has_classes:
            return frames.get("")
        whole = pd.concat(frames.values(), ignore_index=True)
        names = np.repeat(list(frames), [len(frame) for frame in frames.values()])
        whole.insert(list(whole).index("state"), LATENT, names)
        return whole

    return Answers(*map(stacked, range(len(Answers._fields))))


def _in_class(question: Question, name: str, theta: Floats, shares: Floats | None) -> list[pd.DataFrame | None]:
    known, own = question.definition, copy.copy(question)
    mixture = known.spec.mixture
    assert mixture is not None
    if own.people and shares is not None:
        own.people = copy.copy(own.people)
        own.people.weights = own.people.weights * shares
    # With it, each class has the column `person` if any has.
    readers = replace(mixture, classes=dict.fromkeys(mixture.classes, ZERO))
    marked = in_class(mixture.whole, name, {term: parameter(term) for term in mixture.terms})
    read = parameters_in(*(node for _, node in marked.formulas()))
    terms = nodes.Terms([index for index, term in enumerate(mixture.terms) if term in read], len(mixture.terms))
    layout: list[Any] = []

    def numbers(_: Ints, z: Floats) -> Floats:
        rows = []
        for node in z:
            spec = in_class(mixture.whole, name, dict(zip(mixture.terms, map(number, node), strict=True)))
            own.definition = Definition(replace(spec, mixture=readers), known.process, known.columns, known.person_ids)
            layout[:] = own.answer(theta)
            rows.append(np.concatenate([t[c].to_numpy() for t in layout if t is not None for c in _NUMBERS if c in t]))
        return np.array(rows)

    with np.errstate(invalid="ignore"):  # a dead end is worth -inf at every node
        cells, values = nodes.average(numbers, terms, 1, least=1e-7)
    means = np.exp(cells.log_weights) @ values
    for table in (table for table in layout if table is not None):
        for column in (column for column in _NUMBERS if column in table):
            table[column], means = means[: len(table)], means[len(table) :]
    return layout
