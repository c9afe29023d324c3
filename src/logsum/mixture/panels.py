"""This module sorts persons into panels, and computes the share of each class.

    share(class | person) = exp u(class, person) / sum over the classes of exp u

The days of a panel share a class and their random terms. In a table model each person is a panel.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, ndtri

from logsum.core.arrays import Array, Floats, Ints, Members
from logsum.core.errors import Faults, InputError, RangeError, listing
from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import parameters_in, variables
from logsum.core.mixture import Mixture
from logsum.core.streams import open_stream, uniform
from logsum.io.ids import as_labels, number_ids, stream_keys

_OWN_STREAM = np.uint64(0x6C6174656E74)  # keeps these random numbers apart from those that draw the choices


class Shares(NamedTuple):
    """This holds the classes' shares for some persons."""

    logs: Floats  # [person, class]
    slopes: Floats  # [person, class, parameter that a membership reads] of the logs


class Membership:
    """The logit of the classes. `columns` holds the variables that it reads, as [person]."""

    def __init__(self, mixture: Mixture, names: list[str], columns: Mapping[str, Floats], ids: Array) -> None:
        self.classes, self.names, self.ids = mixture.classes, names, ids
        self.columns = {name: columns[name] for name in variables(*mixture.classes.values())}
        self.reads = np.flatnonzero(np.isin(names, parameters_in(*mixture.classes.values())))

    def of(self, persons: Ints) -> "Membership":
        """Return the same logit for a table with these rows."""
        other = copy.copy(self)
        other.ids, other.columns = self.ids[persons], {name: own[persons] for name, own in self.columns.items()}
        return other

    def at(self, theta: Floats, persons: Ints) -> Shares:
        """Return these persons' shares. Raise RangeError where a membership has no value at `theta`."""
        values, read = dict(zip(self.names, theta.tolist(), strict=True)), [self.names[i] for i in self.reads]
        utilities = np.empty((len(persons), len(self.classes)))
        slopes = np.zeros((*utilities.shape, len(read)))
        if len(self.classes) == 1:
            return Shares(np.zeros_like(utilities), slopes)
        for index, (name, node) in enumerate(self.classes.items()):
            utilities[:, index], own = differentiate(node, lambda column: self.columns[column][persons], values)
            for parameter, slope in own.items():
                slopes[:, index, read.index(parameter)] = slope
            if (bad := ~np.isfinite(utilities[:, index] + slopes[:, index].sum(axis=1))).any():
                raise self._undefined(name, persons[bad])
        logs = log_softmax(utilities, axis=1)
        return Shares(logs, slopes - np.einsum("pc,pck->pk", np.exp(logs), slopes)[:, None])

    def _undefined(self, name: str, persons: Ints) -> InputError:
        head = f"classes.{name}: is missing or infinite for person {listing(self.ids[persons].tolist())}"
        if missing := [own for own in variables(self.classes[name]) if np.isnan(self.columns[own][persons[0]])]:
            return InputError(f"{head}, since {missing[0]} is missing. Fill it in, or guard it with missing(...).")
        return RangeError(f"{head} at these parameter values.")

    def hessian(self, theta: Floats, persons: Ints, weights: Floats) -> Floats:
        """Return minus the Hessian of the sum of weights [person, class] times the log shares, in what it reads."""
        sizes = np.abs(self.at(theta, persons).slopes).max(axis=(0, 1), initial=1.0)
        rows = []
        for index, size in zip(self.reads, sizes, strict=True):
            step = np.where(np.arange(len(theta)) == index, 1e-5 / size, 0)
            behind, ahead = (self.at(theta + side * step, persons).slopes for side in (-1, 1))
            rows.append(np.einsum("pc,pck->k", weights, behind - ahead) / (2 * step[index]))
        matrix = np.array(rows).reshape(len(rows), len(rows))
        return (matrix + matrix.T) / 2


@dataclass(frozen=True, eq=False)
class Panels:
    """This holds some persons, sorted into panels."""

    persons: Ints  # [member]
    panel: Ints  # [member]
    weights: Floats  # [panel] with a mean of 1 over the members
    clusters: Ints | None  # [panel]
    keys: Array  # [panel] 64 bits of its id

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def members(self) -> Members:
        return Members(self.panel, len(self))

    @cached_property
    def first(self) -> Ints:
        """Return one person of each panel."""
        return self.persons[np.unique(self.panel, return_index=True)[1]]

    def persons_of(self, panels: Ints) -> tuple[Ints, Ints]:
        """Return the persons of each of these panels in turn, and how many each has."""
        return self.persons[self.members.of(panels)], self.members.counts[panels]

    def some(self, size: int) -> "Panels":
        """Return `size` panels, picked by their ids alone, with weights that sum to their effective number."""
        chosen = np.sort(np.argsort(open_stream(self.keys, _OWN_STREAM))[:size])
        (persons, counts), weights = self.persons_of(chosen), self.weights[chosen]
        weights = weights * weights.sum() / (weights @ weights)
        return Panels(persons, np.arange(len(chosen)).repeat(counts), weights, None, self.keys[chosen])


class Grouping:
    """This finds the panel of each of a model's persons. It refuses a panel whose days disagree."""

    def __init__(self, people: Any, column: str | None, membership: Membership, clusters: Ints | None) -> None:
        self.weights, self.clusters, self.membership = people.weights, clusters, membership
        self.panel, ids = np.arange(len(people.person_ids)), people.person_ids
        if column:
            faults = Faults()
            with faults.catch("data.panel"):
                cells = people.persons.filled(column)
                self.panel = pd.factorize(number_ids([cells])[1][0])[0]
                first = np.unique(self.panel, return_index=True)[1]
                ids = as_labels(cells.to_numpy()[first])
                shared = {"their weight": self.weights} | ({} if clusters is None else {"their cluster": clusters})
                shared |= {f"{name}, which [classes] reads": values for name, values in membership.columns.items()}
                for what, values in shared.items():
                    codes = pd.factorize(values, use_na_sentinel=False)[0]
                    if (differs := codes != codes[first][self.panel]).any():
                        names = listing(ids[np.unique(self.panel[differs])].tolist())
                        place = people.persons.place(int(differs.argmax()))
                        raise InputError(f"{place}: the days of {column} {names} must agree on {what}.")
            faults.raise_any()
        self.keys = stream_keys(ids)[self.panel]  # [person]

    def panels(self, persons: Ints) -> Panels:
        """Sort these persons into their panels."""
        panel = pd.factorize(self.panel[persons])[0]
        first = persons[np.unique(panel, return_index=True)[1]]
        clusters = None if self.clusters is None else self.clusters[first]
        return Panels(persons, panel, self.weights[first] / self.weights[persons].mean(), clusters, self.keys[first])

    def draw(self, theta: Floats, persons: Ints, terms: int, seed: int, repeat: Ints | None) -> tuple[Ints, Floats]:
        """Draw each person's class and random terms. They depend on the seed, the panel's id and `repeat` alone."""
        rounds = np.zeros(len(persons), np.uint64) if repeat is None else repeat.astype(np.uint64)
        streams = open_stream(open_stream(self.keys[persons], rounds + _OWN_STREAM), np.uint64(seed))
        luck = uniform(streams[:, None], np.arange(terms + 1))
        reached = np.exp(self.membership.at(theta, persons).logs).cumsum(axis=1)[:, :-1]
        return (luck[:, :1] >= reached).sum(axis=1), ndtri(np.maximum(luck[:, 1:], 2.0**-54))
