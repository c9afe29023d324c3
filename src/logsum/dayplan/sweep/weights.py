"""This module computes the links' utilities at one parameter vector, and the slopes that their flows give.

With u a link's utility and s the scale of its destinations, its weight in the sweep is

    w = (the weight of its length) * exp(u / s)

The slope of the logsums in a parameter is the sum over links of flow * du / d(parameter).
"""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Array, Bools, Floats
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.dayplan.inputs.columns import Tangent
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import LARGEST_UTILITY, Flows, Rescaled
from logsum.dayplan.sweep.link_tables import LinkTable, made_finite
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.parts import LinkSet

_FAINTEST_LINK = -250.0
_FAINTEST_PRODUCT = -680.0


def require_finite(largest: float) -> None:
    if not largest < 1e300:
        raise RangeError(BEYOND_RANGE)


class Exponentials:
    """This holds utilities, and computes their exps on demand."""

    def __init__(self, logs: Floats) -> None:
        self.logs, self.largest = logs, logs.max(initial=0.0)
        require_finite(self.largest)
        self.least = np.where(logs > -np.inf, logs, 0.0).min(initial=0.0)

    @cached_property
    def exps(self) -> Floats:
        # NumPy's exp is several times slower where it underflows or meets -inf.
        exps = np.clip(self.logs, -708, LARGEST_UTILITY)
        np.exp(exps, out=exps)
        exps *= self.logs > -708
        # An infinite weight spoils every lane that meets it, which sends just those tasks to the logs.
        return exps if self.largest <= LARGEST_UTILITY else np.where(self.logs > LARGEST_UTILITY, np.inf, exps)


class _Joined:
    """This holds several `Exponentials`, one after another."""

    def __init__(self, parts: list[Exponentials]) -> None:
        self.parts = parts
        self.least, self.largest = min(part.least for part in parts), max(part.largest for part in parts)

    @cached_property
    def logs(self) -> Floats:
        return np.concatenate([part.logs for part in self.parts])

    @cached_property
    def exps(self) -> Floats:
        return np.concatenate([part.exps for part in self.parts])


class Piece(NamedTuple):
    """This table over links adds `values` times `loadings` to their features."""

    loadings: Floats  # [column]
    values: Floats
    undefined: Bools | None  # links with a missing or infinite value, which counts as 0
    nonlinear: bool


class LinkFeatures:
    """This computes the features of any links at one parameter vector."""

    def __init__(self, tangent: Tangent) -> None:
        self.tangent = tangent
        self._coefficients: dict[tuple[LinkSet, int], tuple[Floats, list[tuple[int, Floats]]]] = {}

    def of(self, table: LinkTable, person: int | None) -> Iterator[Piece]:
        """Return the terms that depend on the person, or with None those that do not."""
        links, tangent, someone = table.links, self.tangent, table.person if person is None else person
        for index, term in enumerate(links.terms):
            if links.personal[index] == (person is None):
                continue
            value, loadings = self._coefficient(table, index, 0 if person is None else links.user_class[person])
            if index in table.features:
                feature, undefined = table.features[index]
                slopes: Mapping[str, Floats] = {}
            else:
                known = dict(table.known or table.steady_parts(term.feature, table.scope(someone)))
                found, slopes = Scope(table.region, someone).sloped(term.feature, tangent.values, known)
                known.clear()  # differentiating leaves a cycle of references, which would keep these arrays
                feature, undefined = made_finite(found)
            if not np.isfinite(loadings).all():
                value, loadings, undefined = 0.0, np.zeros(tangent.size), np.ones((), bool)
            yield Piece(loadings, feature, undefined, term.nonlinear)
            for name, slope in slopes.items():
                loadings = np.zeros(tangent.size)
                loadings[[tangent.column[name], tangent.constant]] = value, -value * tangent.values[name]
                yield Piece(loadings, *made_finite(slope), True)

    def _coefficient(self, table: LinkTable, index: int, user_class: int) -> tuple[Floats | float, Floats]:
        """Return a term's coefficient, and its columns. It is worked out for all user classes at once."""
        links = table.links
        if (links, index) not in self._coefficients:
            found = Scope(table.region, links.examples).sloped(links.terms[index].coefficient, self.tangent.values)
            self._coefficients[links, index] = found.value, self.tangent.spread(found)
        values, columns = self._coefficients[links, index]
        loadings = np.zeros(self.tangent.size)
        for column, own in columns:
            loadings[column] = own[user_class] if own.ndim else own
        return values[user_class] if values.ndim else values, loadings


@dataclass(frozen=True)
class _AllPieces:
    """These are a person's pieces of a table, which are made anew on each pass so that none stays in memory."""

    features: LinkFeatures
    table: LinkTable
    person: int

    def __iter__(self) -> Iterator[Piece]:
        for person in (None, self.person):
            yield from self.features.of(self.table, person)


def _add_utilities(pieces: Iterable[Piece], coefficients: Floats, out: Floats) -> None:
    for piece in pieces:
        out += (piece.loadings @ coefficients) * piece.values


class SharedLinks:
    """This holds the part of each link's utility, over its scale, that is the same for everyone."""

    def __init__(
        self, network: Network, features: LinkFeatures, coefficients: Floats, scales: Floats,
        known: MutableMapping[LinkTable, tuple[list[Piece], Exponentials]] | None = None,
    ) -> None:  # fmt: skip
        """Where many networks have most of their tables in common, `known` keeps what is found for each table."""
        self.network, self.features, self.coefficients, self.scales = network, features, coefficients, scales
        tables = [] if network.lean else network.tables
        self.factors: Exponentials | _Joined
        with np.errstate(all="ignore"):
            if known is None or not tables:
                logs = np.empty(network.size if tables else 0)
                self.pieces = [
                    self._fill(table, logs[span]) for table, span in zip(tables, network.spans, strict=False)
                ]
                self.factors = Exponentials(logs)
            else:
                for table in (table for table in tables if table not in known):
                    known[table] = self._fill(table, logs := np.empty(len(table.log_weights))), Exponentials(logs)
                self.pieces = [known[table][0] for table in tables]
                self.factors = _Joined([known[table][1] for table in tables])
            for own in self._parts:  # here, so that threads need not each do it
                _ = own.exps

    @property
    def _parts(self) -> list[Exponentials]:
        return self.factors.parts if isinstance(self.factors, _Joined) else [self.factors]

    def of_table(self, index: int, logs: bool) -> Floats:
        """Return one table's part of the factors."""
        if isinstance(self.factors, _Joined):
            return self.factors.parts[index].logs if logs else self.factors.parts[index].exps
        return (self.factors.logs if logs else self.factors.exps)[self.network.spans[index]]

    def copy(self, logs: bool) -> Floats:
        return np.concatenate([own.logs if logs else own.exps for own in self._parts], out=self.network.empty())

    def _fill(self, table: LinkTable, logs: Floats) -> list[Piece]:
        logs[:], pieces = table.log_weights, list(self.features.of(table, None))
        _add_utilities(pieces, self.coefficients / self.scales[table.links.scale], logs)
        return pieces


class LinkWeights:
    """This holds the weights of one task, whose user classes come one after another and add to the same flows."""

    def __init__(self, shared: SharedLinks, logs: bool, flows: Flows | None) -> None:
        self.shared, self.logs, self.flows = shared, logs, flows
        self._personal = np.array([any(table.links.personal) for table in shared.network.tables], bool)
        if shared.network.lean:
            self.values, self._personal[:] = shared.network.zeros(), True
        elif self._personal.any():
            self.values = shared.copy(logs)
        else:
            self.values = shared.factors.logs if logs else shared.factors.exps
        self.least, self.largest = shared.factors.least, shared.factors.largest
        self._features = np.zeros(len(shared.coefficients))
        self._pieces: list[tuple[int, Iterable[Piece]]] = []
        self._fresh = True

    @property
    def faint(self) -> bool:
        """Tell whether products with these weights may underflow."""
        return bool(self.least < _FAINTEST_LINK)

    def set_user_class(self, person: int, running: Bools) -> None:
        """Give the trip types that are `running` this person's weights."""
        self._credit(self._pieces, 1)
        shared, network, base = self.shared, self.shared.network, self.shared.factors
        self._pieces, self.least, self.largest = [], base.least, base.largest
        for index in np.flatnonzero(self._personal & network.in_use(running)).tolist():
            table, span = network.tables[index], network.spans[index]
            if not len(out := self.values[span]):
                continue
            pieces = (
                _AllPieces(shared.features, table, person) if network.lean else list(shared.features.of(table, person))
            )
            self._pieces.append((index, pieces))
            with np.errstate(all="ignore"):
                coefficients = shared.coefficients / shared.scales[table.links.scale]
                if network.lean:
                    out[:] = table.log_weights
                    _add_utilities(pieces, coefficients, out)
                    self._put(Exponentials(out), out)
                    continue
                first, *others = pieces
                np.multiply(first.values, first.loadings @ coefficients, out=out)
                _add_utilities(others, coefficients, out)
                if (
                    not self.logs
                    and base.least + out.min() > _FAINTEST_LINK
                    and base.largest + out.max() < LARGEST_UTILITY
                ):
                    np.exp(out, out=out)
                    out *= shared.of_table(index, False)
                else:
                    self._put(Exponentials(out + shared.of_table(index, True)), out)
        self._credit([] if self._fresh else self._pieces, -1)  # a class's flows are those after it, less those before
        self._fresh = False

    def rescaled(self, space: Array) -> Rescaled:
        """Return the present weights, which are logs, as the kernels' `products` take them."""
        network = self.shared.network
        exps, (peaks, floors) = network.zeros(), np.zeros((2, len(network.extents)))
        for index, span in enumerate(network.extents):
            if (exists := (logs := self.values[span]) > -np.inf).any():
                peaks[index] = peak = logs.max()
                floors[index] = _FAINTEST_PRODUCT + peak - logs.min(where=exists, initial=peak)
                np.multiply(np.exp(np.maximum(logs - peak, _FAINTEST_PRODUCT)), exists, out=exps[span])
        return Rescaled(space, exps, peaks, floors)

    def _put(self, own: Exponentials, out: Floats) -> None:
        out[:] = own.logs if self.logs else own.exps
        self.least, self.largest = min(self.least, own.least), max(self.largest, own.largest)

    def _credit(self, tables: Iterable[tuple[int, Iterable[Piece]]], sign: int) -> None:
        if self.flows is None:
            return
        shared = self.shared
        with np.errstate(all="ignore"):
            for index, pieces in tables:
                flows, scale = self.flows.links[shared.network.spans[index]], shared.network.tables[index].links.scale
                for piece in pieces:
                    found = sign * (flows @ piece.values if piece.values.ndim else flows.sum() * piece.values)
                    self._features += found * piece.loadings
                    if scale:
                        self.flows.scales[scale] -= (
                            found * (piece.loadings @ shared.coefficients) / shared.scales[scale]
                        )

    def finish(self) -> Floats:
        """Sum the links' features over their flows, and complete the flows' slopes in the scales."""
        self._credit([*self._pieces, *enumerate(self.shared.pieces)], 1)
        return self._features
