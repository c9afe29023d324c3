"""This module scores a table model in one class.

To the solver, each pair of a kind of person and its random terms is a person.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, Members
from logsum.core.errors import InputError
from logsum.core.formula.tree import Term
from logsum.core.identity import digest
from logsum.core.problem import Outlook
from logsum.markov.definition import Definition
from logsum.markov.likelihood import MarkovLikelihood
from logsum.markov.model import MarkovModel
from logsum.markov.population import Starters
from logsum.markov.process import flags
from logsum.mixture.plain import ClassModel, Copies
from logsum.mixture.static import StaticCopies, StaticLogit

_BYTES_A_CHOICE = 150


@dataclass(eq=False)
class TableClass(ClassModel):
    """This is a `ClassModel` of tables. Its `base` is an `ObservedChoices` or a `Starters`.

    With `episodes`, the rows of the observations that they start in, those stand in for the persons.
    """

    episodes: Ints | None = None

    def __post_init__(self) -> None:
        if (discount := self.spec.discount).op == "number" and not 0 <= discount.value <= 1:
            raise InputError(
                f"markov.discount: must be from 0 to 1, but is {discount.value:g} in the class {self.name}."
            )
        self.separate = self._static is not None

    def utilities(self) -> Iterator[Term]:
        spec = self.spec
        others = spec.discount, spec.terminal, spec.scale, *(nest.scale for nest in spec.nests)
        yield from (*spec.utility, *(Term(None, node) for node in others))

    @cached_property
    def _static(self) -> StaticLogit | None:
        if isinstance(self.base, Starters) or not self.terms:
            return None
        return StaticLogit.of(self.spec, self.base, list(self.columns(np.zeros((0, len(self.mixture.terms))))))

    @cached_property
    def _rows_of(self) -> Members:
        """Each person's places among the observations that are kept."""
        return Members(self.base.person[self.base.rows], len(self.base.person_ids))

    def definition(self, persons: Ints, z: Floats) -> tuple[Definition, Ints]:
        """Return a definition that has these copies, and the person that each is in it."""
        known, kind = self.base.definition, self.base.alike[persons]
        if not self.terms:
            return self._definition, kind
        number = kind
        for values in self.columns(z).values():
            codes, distinct = pd.factorize(values)
            number = pd.factorize(number * len(distinct) + codes)[0]
        first = np.unique(number, return_index=True)[1]
        columns = {name: own[kind[first]] if name.startswith("person.") else own for name, own in known.columns.items()}
        return Definition(
            self.spec, known.process, columns | self.columns(z[first]), known.person_ids[kind[first]]
        ), number

    @cached_property
    def _definition(self) -> Definition:
        known = self.base.definition
        return Definition(self.spec, known.process, known.columns, known.person_ids)

    def bytes_each(self) -> float:
        base, size = self.base, len(self.whole.parameters.free)
        if self._static:
            return 8 * (8 + 4 * len(self.mixture.terms) + 2 * self._static.features.shape[1])
        rows = len(base.table) / len(base.person_ids)
        blocks = (base._last[1] if isinstance(base, Starters) else base.model).blocks
        choices = sum(len(block.graph.state) for block in blocks) * base.definition.periods / len(base.person_ids)
        return (_BYTES_A_CHOICE + 24 * size) * (rows + choices)

    @property
    def at_once(self) -> int:
        """A static logit's batches stay in the cache, and are enough for several threads."""
        return 16_384 if self._static else super().at_once

    def copies(self, persons: Ints, z: Floats) -> Copies:
        if self._static:
            return StaticCopies(self._static, persons, self.columns(z))
        return self._solved_copies(persons, z)

    def _solved_copies(self, persons: Ints, z: Floats) -> "TableCopies":
        (definition, number), base = self.definition(persons, z), self.base
        rows, owner = (
            base.rows[self._rows_of.of(persons)],
            np.arange(len(persons)).repeat(self._rows_of.counts[persons]),
        )
        model = MarkovModel(definition, base.visits(rows, True)._replace(person=number[owner]))
        return TableCopies(MarkovLikelihood(model, owner, np.ones(len(persons))), rows, base.episodes.starts[rows])

    def fingerprint(self) -> str:
        return digest(self.base.likelihood().fingerprint(), *self.base.definition.columns.values())

    def choices(self, theta: Floats, persons: Ints, z: Floats, shares: Floats) -> tuple[Ints, Ints, Floats]:
        """Return `ObservedChoices.choices_at_visits` for these copies, times the share of each."""
        copies, view = self._solved_copies(persons, z), copy.copy(self.base)
        view.model, view.rows = copies.likelihood.model, np.arange(len(copies.rows))
        visits, actions, chances = view.choices_at_visits(theta)
        return copies.rows[visits], actions, chances * shares[copies.likelihood.person[visits]]

    def logsums(self, theta: Floats, persons: Ints, z: Floats) -> Floats:
        if isinstance(self.base, Starters):
            return self.outlook(theta, persons, z, np.zeros(len(persons)), False).logsums
        return self.measure(theta, "logsums", persons, z)

    def outlook(self, theta: Floats, persons: Ints, z: Floats, masses: Floats, slopes: bool) -> Outlook:
        base, found = self.base, []
        for first in range(0, len(persons), size := self.at_once if self.terms else len(persons)):
            own = slice(first, first + size)
            if self.episodes is None:
                rows, counts = base._episodes_of(persons[own])
            else:
                rows, counts = self.episodes[persons[own]], np.ones(len(persons[own]), np.int64)
            owner = np.arange(len(counts)).repeat(counts)
            people = _Episodes(base, rows, *self.definition(base.person[rows], z[own][owner]))
            part = people.outlook_from(theta, np.arange(len(rows)), masses[own][owner], slopes)
            found.append(part._replace(logsums=np.bincount(owner, part.logsums)))
        logsums, gradients, counts = zip(*found, strict=True)
        return Outlook(np.concatenate(logsums), np.sum(gradients, axis=0), sum(counts))

    def draw(self, theta: Floats, persons: Ints, z: Floats, seed: int) -> Iterator[pd.DataFrame]:
        """Simulate these persons, each with its own random terms."""
        base = self.base
        solve = (_BYTES_A_CHOICE * len(base.process.state) * base.definition.periods) * (not base.process.static)
        for first in range(0, len(persons), size := max(int(2e8 / (1e3 + solve)), 1) if self.terms else len(persons)):
            own, people = persons[first : first + size], copy.copy(base)
            people.alike, people.causes = base.alike.copy(), copy.copy(base.causes)
            people.definition, people.alike[own] = self.definition(own, z[first : first + size])
            people.causes.infeasible, people._last = ~flags(own, len(base.person_ids)), (np.zeros(0), None)
            yield people.simulate(theta, seed)


class _Episodes(Starters):
    """These are copies of the episodes that start in `rows`, which are `persons` of another definition."""

    def __init__(self, base: Starters, rows: Ints, definition: Definition, persons: Ints) -> None:
        self.definition, self._most = definition, base.most_decisions(rows)
        self._model = MarkovModel(definition, base.visits(rows, False)._replace(person=persons))

    def model_for(self, rows: Ints) -> MarkovModel:
        return self._model

    def most_decisions(self, rows: Ints) -> Floats:
        return self._most


class TableCopies:
    """These are `Copies` of table persons.

    `rows` and `starts` say each visit's observation, and if it starts an episode.
    """

    def __init__(self, likelihood: MarkovLikelihood, rows: Ints, starts: Array) -> None:
        self.likelihood, self.rows, self.is_start, self.seconds = likelihood, rows, starts, likelihood.seconds

    def at(self, theta: Floats) -> "ScoredChoices":
        return ScoredChoices(self, theta)

    def sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        curved = any(formula and formula.curved for formula in self.likelihood.model.definition.formulas)
        return self.likelihood._sizes(theta) if curved else self.likelihood._first_sizes

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        return self.likelihood.starts(given, bounds)

    def ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        return (), ""


class ScoredChoices:
    """These are the `Scored` copies of a table model."""

    def __init__(self, copies: TableCopies, theta: Floats) -> None:
        self.copies, self._terms = copies, copies.likelihood.at(theta)
        self.log_likelihoods, self.gradient = self._terms.log_likelihoods, self._terms.gradient

    @property
    def logsums(self) -> Floats:
        found = np.zeros(len(self.log_likelihoods))
        for part, person in self._terms._parts:
            found += np.bincount(person, part.logsums() * self.copies.is_start[part.rows], len(found))
        return found

    def derivatives(self, weights: Floats | None, guide: Floats) -> tuple[Floats, Any]:
        return self._terms.derivatives(weights)
