"""This module computes welfare where persons have classes and random terms.

    change = sum over classes of share * mean over z of (scenario - base) / -money

Each change is put in money before it is averaged, by the base's shares and the normal density. The logsums and the
travel of each model are averaged by its own shares. Every class is a segment too.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.errors import InputError
from logsum.core.formula.quantity import Quantity
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import variables
from logsum.core.mixture import LATENT
from logsum.io.segments import Segments
from logsum.mixture import nodes
from logsum.mixture.population import MixedPopulation
from logsum.policy.distributions import distribution
from logsum.policy.welfare import Appraisal, Side
from logsum.run.progress import describe

_TAIL = 5.0  # standard deviations, out to which paying must hurt


def appraise(base: Side, scenario: Side, segments: Segments, covariance: pd.DataFrame | None) -> Appraisal:
    """Return the appraisal that suits these models."""
    first, second = (getattr(side.people, "mixture", None) for side in (base, scenario))
    if not (first or second):
        return Appraisal(base, scenario, segments, covariance)
    if not (first and second and set(first.classes) == set(second.classes) and set(first.terms) == set(second.terms)):
        raise InputError(
            "the base and the scenario must have the same [classes] and [random], by name. "
            "Does the scenario's `extends` name the base's file?"
        )
    return ClassAppraisal(base, scenario, segments, covariance)


class ClassAppraisal(Appraisal):
    """This appraisal's `segments` have cells for each class, as cell * classes + class."""

    def __init__(self, base: Side, scenario: Side, segments: Segments, covariance: pd.DataFrame | None) -> None:
        super().__init__(base, scenario, segments, covariance)
        assert isinstance(base.people, MixedPopulation)
        self.people, self.mixture, self.of_persons = base.people, base.people.mixture, segments
        self.names = list(self.mixture.classes)
        self.shares = self.people.membership.at(base.parameters.theta, base.rows)
        labels, members = segments.labels, sparse.kron(segments.members, np.ones((1, len(self.names))))
        if self.mixture.has_classes:
            labels = pd.concat([labels, pd.DataFrame({"by": LATENT, "segment": self.names})], ignore_index=True)
            members = sparse.vstack([members, np.tile(np.eye(len(self.names)), segments.cells)])
        self.segments = Segments(labels, segments.cell * len(self.names), sparse.csr_array(members))

    def _copies(self, unit: Ints, latent: Ints, z: Floats, log_weights: Floats | float = 0.0) -> "_Copies":
        return _Copies(self, unit, latent, z, log_weights)

    def _averaged(self, values: Callable[["_Copies"], Floats], read: list[list[int]]) -> tuple["_Copies", Floats]:
        """Find copies of the persons that give the means of `values`, which reads these terms in each class."""
        parts = []
        for index, used in enumerate(read):

            def in_class(unit: Ints, z: Floats, index: int = index) -> Floats:
                return values(self._copies(unit, np.full(len(unit), index), z))

            cells, found = nodes.average(in_class, nodes.Terms(used, len(self.mixture.terms)), len(self.weights))
            parts.append((cells.unit, np.full(len(found), index), cells.z, cells.log_weights, found))
        *copies, found = map(np.concatenate, zip(*parts, strict=True))
        return self._copies(*copies), found

    def _terms_in(self, quantity: Quantity) -> list[int]:
        return [index for index, term in enumerate(self.mixture.terms) if term in variables(quantity.node)]

    def money(self, quantity: Quantity, slopes: bool = True) -> Any:
        """Check that paying hurts everyone, far into the tails. The nodes are not known yet, so return the formula."""
        tails = np.eye(len(self.mixture.terms))[self._terms_in(quantity)] * _TAIL
        unit = np.arange(len(self.weights))
        for z in (np.zeros(len(self.mixture.terms)), *tails, *-tails):
            for index in range(len(self.names)):
                self._copies(unit, np.full(len(unit), index), np.tile(z, (len(unit), 1))).money(quantity, False)
        return quantity

    def ratio(self, quantity: Quantity) -> pd.DataFrame:
        if not set(variables(quantity.node)) & set(self.mixture.names):
            return Appraisal(*self.sides, self.of_persons, self.covariance if self.has_covariance else None).ratio(
                quantity
            )
        spread = self.distribution(quantity)
        if spread["value"].isna().any():  # it has no mean
            return self.segments.labels.head(1).assign(value=np.nan, std_error=np.nan, low=np.nan, high=np.nan)
        copies, _ = self._averaged(
            lambda own: own._of_persons(quantity, False)[0], [self._terms_in(quantity)] * len(self.names)
        )
        (values, slopes), sizes = copies._of_persons(quantity), copies.sizes()
        means = copies.segments.sums(copies.weights * values) / sizes
        slopes = (
            copies._sums(copies.weights, slopes)
            + copies.through_shares(values)
            - means[:, None] * copies.through_shares(1.0)
        )
        ends = copies._intervals(means, slopes / sizes[:, None], copies._of_persons(quantity.divisor()))
        return self.segments.labels.assign(value=means).join(ends)

    def distribution(self, quantity: Quantity) -> pd.DataFrame:
        """Return a ratio's statistics over the persons, the classes and the random terms, and remember them."""

        def columns(name: str) -> tuple[Floats, str | None]:
            values, text = self.people.persons.column(name)
            return values[self.base.rows], text

        persons, covariance = (self.base.rows, self.weights), self.covariance if self.has_covariance else None
        found = distribution(quantity, self.mixture, self.people.membership, persons, columns, covariance)
        self.distributions[quantity.where.removeprefix("ratio.")] = found
        return found

    def _in(self, side: Side, index: int) -> tuple[Any, Ints]:
        """Return a side's model of a class, and the places of its random terms among the base's."""
        people: Any = side.people
        order = np.array([self.mixture.terms.index(term) for term in people.mixture.terms], np.int64)
        return people.models[list(people.mixture.classes).index(self.names[index])], order

    def changes(self, money: Any) -> tuple[pd.DataFrame, pd.DataFrame, list[pd.DataFrame]]:
        def values(own: _Copies) -> Floats:
            logsums = []
            for side in self.sides:
                model, order = self._in(side, int(own.latent[0]))
                logsums.append(model.logsums(side.parameters.theta, side.rows[own.unit], own.z[:, order]))
            with np.errstate(all="ignore"):
                return np.column_stack([*logsums, (logsums[1] - logsums[0]) / -own.money(money, False)[0]])

        describe("choosing the nodes")
        models = [[self._in(side, index) for side in self.sides] for index in range(len(self.names))]
        read = [sorted({*self._terms_in(money), *(int(o[t]) for m, o in own for t in m.terms)}) for own in models]
        copies, found = self._averaged(values, read)
        price, change, sizes = copies.money(money), found[:, 2], copies.sizes()
        totals = copies.segments.sums(copies.weights * change)
        if not np.isfinite(totals).all():
            raise InputError("money: it is so near 0 that the changes are beyond the range of floating-point numbers.")
        (before, base_slopes, base), (after, scenario_slopes, scenario) = (
            self._travel(side, copies, -price[0], found[:, index]) for index, side in enumerate(self.sides)
        )
        slopes = scenario_slopes - base_slopes + copies._sums(copies.weights * change / -price[0], price[1])
        slopes, means = slopes + copies.through_shares(change), totals / sizes
        of_means = copies._intervals(
            means, (slopes - means[:, None] * copies.through_shares(1.0)) / sizes[:, None], price
        )
        table = self.segments.labels.assign(
            persons=copies.segments.sums(copies.shares).round().astype(int), weight=np.nan_to_num(sizes), total=totals
        ).join(copies._intervals(totals, slopes, price))
        table = table.assign(mean=means, mean_low=of_means["low"], mean_high=of_means["high"])
        persons = {"person": self.people.person_ids[self.base.rows], "base": base, "scenario": scenario}
        return (
            pd.DataFrame(persons | {"change": np.bincount(copies.unit, copies.shares * change)}),
            table,
            [before, after],
        )

    def _travel(
        self, side: Side, copies: "_Copies", price: Floats, logsums: Floats
    ) -> tuple[pd.DataFrame, Floats, Floats]:
        """Return a side's expected counts, the slopes of its logsums in money, and its persons' mean logsums."""
        people: Any = side.people
        theta, own_classes = side.parameters.theta, [list(people.mixture.classes).index(name) for name in self.names]
        shares = np.exp(
            people.membership.at(theta, side.rows).logs[:, own_classes][copies.unit, copies.latent] + copies.log_weights
        )
        masses, slopes, counts = self.weights[copies.unit] * shares, [], []
        for number, own in enumerate(cells := rows_by(copies.segments.cell, copies.segments.cells)):
            describe(f"{side.name}: part {number + 1} of {len(cells)}")
            model, order = self._in(side, number % len(self.names))
            asked, priced = (
                (theta, side.rows[copies.unit[own]], copies.z[own][:, order]),
                copies.weights[own] / price[own],
            )
            alike = np.allclose(
                priced * price[own[0]], masses[own], rtol=1e-12, atol=0
            )  # then one sweep serves for both
            found = model.outlook(*asked, masses[own], alike and self.has_covariance)
            slope = found.slopes / price[own[0]]
            slopes.append(model.outlook(*asked, priced, True).slopes if self.has_covariance and not alike else slope)
            counts.append(found.counts)
        by_name = pd.DataFrame(slopes, columns=side.parameters.names).reindex(
            columns=self.covariance.index, fill_value=0.0
        )
        members = self.segments.members
        counted = pd.DataFrame(members @ np.array(counts), columns=counts[0].index)
        return counted, members @ by_name.to_numpy(float), np.bincount(copies.unit, shares * logsums)


class _Copies(Appraisal):
    """These are copies of an appraisal's persons, each with a class and random terms, as if they were the persons."""

    def __init__(self, whole: ClassAppraisal, unit: Ints, latent: Ints, z: Floats, log_weights: Floats | float) -> None:
        self.whole, self.unit, self.latent, self.z, self.log_weights = whole, unit, latent, z, log_weights
        self.base = Side(whole.base.name, whole.base.people, whole.base.parameters, whole.base.rows[unit])
        self.segments = Segments(whole.segments.labels, whole.segments.cell[unit] + latent, whole.segments.members)
        self.shares = np.exp(whole.shares.logs[unit, latent] + log_weights)
        self.weights, self.steps = whole.weights[unit] * self.shares, whole.steps
        self.has_covariance, self.covariance = whole.has_covariance, whole.covariance

    def _unobserved(self) -> tuple[Mapping[str, Floats], Mapping[str, Any]]:
        mixture = self.whole.mixture
        latent = np.array(list(map(text_code, mixture.classes)))[self.latent]
        return {LATENT: latent} | dict(zip(mixture.terms, self.z.T, strict=True)), mixture.texts

    def _who(self, bad: Floats) -> str:
        names, first = self.whole.names, int(bad.argmax())
        where = [f"in the class {names[self.latent[first]]}"] * self.whole.mixture.has_classes
        where += [f"at {term} = {z:.3g}" for term, z in zip(self.whole.mixture.terms, self.z[first], strict=True) if z]
        return " ".join([super()._who(bad), *where])

    def sizes(self) -> Floats:
        """Return each segment's weight, or NaN for none."""
        sizes = self.segments.sums(self.weights)
        return np.where(sizes > 0, sizes, np.nan)

    def through_shares(self, values: Floats | float) -> Floats:
        """Return the slopes [segment, parameter] that the weighted sums of `values` get from the classes' shares."""
        membership, slopes = self.whole.people.membership, self.whole.shares.slopes[self.unit, self.latent]
        named = {membership.names[index]: own for index, own in zip(membership.reads, slopes.T, strict=True)}
        return self._sums(self.weights * values, {name: own for name, own in named.items() if name in self.steps})
