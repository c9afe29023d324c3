"""This module scores a mixed multinomial logit, without a copy of any table.

    u(choice) = offset + sum over j of beta_j(theta, z) x_j(choice)        l = sum over observations of log P(chosen)

Where each term of a static logit is a coefficient times a feature of the data, a copy of a person is just a vector
beta [feature]. One compiled loop gives l and its slopes in beta, and the chain rule does the rest. Features are held
less those of the chosen action, which therefore has no row.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, ranges
from logsum.core.errors import BEYOND_PRECISION, LARGEST_LOGSUM, RangeError
from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import ONE, ZERO, Node, addends, evaluate, factors, join, parameters_in, variables, whole
from logsum.markov.variables import RowScope
from logsum.run.compile import inline, kernel


class _OtherActions(NamedTuple):
    """These are the actions that were open and not chosen, by person and then by observation."""

    first_observation: Ints  # [person + 1]
    first_row: Ints  # [observation + 1]
    features: Floats  # [row, feature]


class StaticLogit:
    """A class's observations. `coefficients` has a formula for each feature."""

    def __init__(self, spec: Any, base: Any, terms: Mapping[Node, Node]) -> None:
        self.names, self.coefficients, process = spec.parameters.names, list(terms.values()), base.process
        rows = base.rows[np.argsort(base.person[base.rows], kind="stable")]
        counts = np.diff(process.choices.first)[base.state[rows]]
        choices, owner = ranges(process.choices.first[base.state[rows]], counts), np.arange(len(rows)).repeat(counts)
        own = rows[owner]
        scope = RowScope(
            base.definition.columns, base.state[own], base.goal[own], base.alike[base.person[own]], choices
        )
        table = np.column_stack([np.broadcast_to(evaluate(node, scope.lookup), len(own)) for node in terms])
        chosen = choices == base.choice[own]
        others = ~chosen & (evaluate(spec.available, scope.lookup) != 0)
        self.features = np.ascontiguousarray(table[others] - table[chosen][owner[others]])
        persons = np.searchsorted(base.person[rows], np.arange(len(base.person_ids) + 1))
        self.rows = _OtherActions(persons, np.searchsorted(owner[others], np.arange(len(rows) + 1)), self.features)
        self.chosen = np.zeros((len(base.person_ids), len(terms)))  # [person, feature] summed over what they chose
        np.add.at(self.chosen, base.person[rows], table[chosen])
        self.widest, self.usable = int(counts.max()), bool(np.isfinite(self.features).all())
        used = table[others | chosen]
        self.squares = (used**2).sum(axis=0) / np.maximum(np.count_nonzero(used, axis=0), 1)
        self.spread = self.features.T @ self.features / max(2 * len(self.features), 1)
        self.curved = np.flatnonzero(np.isin(self.names, [n for node in self.coefficients for n in _curved_in(node)]))

    @classmethod
    def of(cls, spec: Any, base: Any, random: list[str]) -> "StaticLogit | None":
        """Return the logit of a class whose random terms are the variables `random`, if it is one."""
        if not base.process.static or spec.horizon or spec.scaled or spec.terminal != ZERO or (base.goal >= 0).any():
            return None
        terms: dict[Node, list[Node]] = {}
        for piece in (piece for term in spec.utility for piece in addends(whole(term))):
            parts = factors(piece)
            free = [part for part in parts if parameters_in(part) or set(variables(part)) & set(random)]
            if set(variables(*free)) - set(random):
                return None
            terms.setdefault(join("*", [part for part in parts if part not in free], ONE), []).append(
                join("*", free, ONE)
            )
        found = cls(spec, base, {feature: join("+", own, ZERO) for feature, own in terms.items()}) if terms else None
        return found if found and found.usable else None


def _curved_in(node: Node) -> list[str]:
    """List the parameters in which a coefficient is not linear."""
    pieces = ([part for part in factors(piece) if parameters_in(part)] for piece in addends(node))
    return parameters_in(*(p for free in pieces if len(free) > 1 or (free and free[0].op != "parameter") for p in free))


class StaticCopies:
    """These are the `Copies` of a static logit."""

    def __init__(self, logit: StaticLogit, persons: Ints, columns: Mapping[str, Floats]) -> None:
        self.logit, self.persons, self.columns = logit, np.ascontiguousarray(persons, np.int64), columns
        self.seconds = 1e-4 + 2e-8 * len(persons) * len(logit.features) / len(logit.chosen)

    def coefficients(self, theta: Floats) -> tuple[Floats, list[tuple[int, int, Floats]]]:
        """Return beta [copy, feature], and its slopes that are not always 0: the feature, the parameter, the values."""
        logit, values = self.logit, dict(zip(self.logit.names, theta.tolist(), strict=True))
        beta, slopes = np.empty((len(self.persons), len(logit.coefficients))), []
        for index, node in enumerate(logit.coefficients):
            beta[:, index], own = differentiate(node, self.columns.__getitem__, values)
            slopes += [(index, logit.names.index(name), slope) for name, slope in own.items()]
        return beta, slopes

    def at(self, theta: Floats) -> "ScoredLogit":
        return ScoredLogit(self, theta)

    def sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        logit, count = self.logit, min(len(self.persons), 64)
        few = StaticCopies(logit, self.persons[:count], {name: own[:count] for name, own in self.columns.items()})
        slopes = ScoredLogit.checked(few, theta)[1]
        features, loadings = [j for j, _, _ in slopes], np.eye(len(theta))[[p for _, p, _ in slopes]]
        values = np.array([np.broadcast_to(slope, count) for _, _, slope in slopes]).reshape(-1, count)
        products = values @ values.T / values.shape[1]
        scale = np.sqrt(products.diagonal() * logit.squares[features] @ loadings)
        return scale, loadings.T @ (products * logit.spread[np.ix_(features, features)]) @ loadings

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        neutral = np.clip(0.0, *bounds)
        neutral[self.logit.curved] = given[self.logit.curved]
        return [given, neutral]

    def ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        return (), ""


class ScoredLogit:
    """These are the `Scored` copies of a static logit."""

    def __init__(self, copies: StaticCopies, theta: Floats) -> None:
        self.copies, self.theta, logit = copies, theta, copies.logit
        self._coefficients = beta, _ = self.checked(copies, theta)
        self.log_likelihoods, self._of_beta = np.empty(len(beta)), np.zeros_like(beta)
        _score(logit.rows, copies.persons, beta, np.empty(logit.widest), self.log_likelihoods, self._of_beta)
        if not self.log_likelihoods.min() >= -LARGEST_LOGSUM:
            raise RangeError(BEYOND_PRECISION)

    @staticmethod
    def checked(copies: StaticCopies, theta: Floats) -> tuple[Floats, list[tuple[int, int, Floats]]]:
        """Return the coefficients and their slopes, or raise RangeError."""
        beta, slopes = copies.coefficients(theta)
        with np.errstate(all="ignore"):
            if not abs(beta.sum() + sum(slope.sum() for _, _, slope in slopes)) < 1e100:
                raise RangeError("markov.utility: at these parameter values it is undefined, or has no finite slope.")
        return beta, slopes

    @cached_property
    def logsums(self) -> Floats:
        chosen = self.copies.logit.chosen[self.copies.persons]
        return np.einsum("cj,cj->c", chosen, self._coefficients[0]) - self.log_likelihoods

    def _pulled(self, weighted: Floats, theta: Floats) -> Floats:
        gradient = np.zeros(len(theta))
        for feature, parameter, slope in (
            self._coefficients if theta is self.theta else self.copies.coefficients(theta)
        )[1]:
            gradient[parameter] += weighted[feature] @ slope if slope.ndim else weighted[feature].sum() * slope
        return gradient

    def gradient(self, weights: Floats) -> Floats:
        return self._pulled(self._of_beta.T * weights, self.theta)

    def derivatives(self, weights: Floats | None, guide: Floats) -> tuple[Floats, Any]:
        copies, logit, size = self.copies, self.copies.logit, len(self.theta)
        beta, slopes = self._coefficients
        scores, values = np.zeros((size, len(beta))), np.empty((len(slopes), len(beta)))
        for entry, (feature, parameter, slope) in enumerate(slopes):
            values[entry] = slope
            scores[parameter] += self._of_beta[:, feature] * slope
        if weights is None:
            return scores.T, None
        features, width = np.array([j for j, _, _ in slopes], np.int64), beta.shape[1]
        sums, room = np.zeros((len(slopes),) * 2), np.empty((width + 1, width))
        _curve(logit.rows, copies.persons, beta, np.empty(logit.widest), weights, features, values, room, sums)
        loadings = np.eye(size)[[parameter for _, parameter, _ in slopes]]
        hessian, weighted = loadings.T @ sums @ loadings, self._of_beta.T * weights
        for index in logit.curved:  # the coefficients' own second derivatives, by differences that solve nothing
            step = np.where(np.arange(size) == index, 1e-5 * max(abs(self.theta[index]), 0.01), 0)
            ahead, behind = (self._pulled(weighted, self.theta + side * step) for side in (1, -1))
            hessian[index] -= (ahead - behind) / (2 * step[index])
        return scores.T, hessian


@inline
def _shares(rows: _OtherActions, observation: int, beta: Floats, copy: int, exps: Floats) -> tuple[float, float]:
    """Fill `exps` with exp(u - best) of the actions not chosen. Return the best u, and the sum with the chosen one."""
    first, best = rows.first_row[observation], 0.0
    count = rows.first_row[observation + 1] - first
    for row in range(count):
        utility = 0.0
        for feature in range(beta.shape[1]):
            utility += beta[copy, feature] * rows.features[first + row, feature]
        exps[row] = utility
        best = max(best, utility)
    best = best if best > 30 else 0.0  # which saves an exp in nearly every case
    total = math.exp(-best) if best else 1.0
    for row in range(count):
        exps[row] = math.exp(exps[row] - best)
        total += exps[row]
    return best, total


@kernel
def _score(rows: _OtherActions, persons: Ints, beta: Floats, exps: Floats, logs: Floats, slopes: Floats) -> None:
    """Set each copy's log-likelihood, and add its slopes in beta."""
    for copy in range(len(persons)):
        shifts, product = 0.0, 1.0
        for observation in range(rows.first_observation[persons[copy]], rows.first_observation[persons[copy] + 1]):
            best, total = _shares(rows, observation, beta, copy, exps)
            shifts, product, first = shifts + best, product * total, rows.first_row[observation]
            if product > 1e200:
                shifts, product = shifts + math.log(product), 1.0
            for row in range(first, rows.first_row[observation + 1]):
                share = exps[row - first] / total
                for feature in range(beta.shape[1]):
                    slopes[copy, feature] -= share * rows.features[row, feature]
        logs[copy] = -shifts - math.log(product)


@kernel
def _curve(
    rows: _OtherActions,
    persons: Ints,
    beta: Floats,
    exps: Floats,
    weights: Floats,
    features: Ints,
    values: Floats,
    room: Floats,
    sums: Floats,
) -> None:
    """Add up weight * value * value * covariance, for each pair of slopes `values` [slope, copy] of the `features`."""
    width = beta.shape[1]  # `room` holds a copy's covariance, and in its last row an observation's mean
    for copy in range(len(persons)):
        if weights[copy] < 1e-14:
            continue
        for one in range(width):
            for other in range(one + 1):
                room[one, other] = 0.0
        for observation in range(rows.first_observation[persons[copy]], rows.first_observation[persons[copy] + 1]):
            total, first = _shares(rows, observation, beta, copy, exps)[1], rows.first_row[observation]
            for one in range(width):
                room[width, one] = 0.0
            for row in range(first, rows.first_row[observation + 1]):
                share = exps[row - first] / total
                for one in range(width):
                    part = share * rows.features[row, one]
                    room[width, one] += part
                    for other in range(one + 1):
                        room[one, other] += part * rows.features[row, other]
            for one in range(width):
                for other in range(one + 1):
                    room[one, other] -= room[width, one] * room[width, other]
        for one in range(len(features)):
            part = weights[copy] * values[one, copy]
            for other in range(len(features)):
                high, low = max(features[one], features[other]), min(features[one], features[other])
                sums[one, other] += part * values[other, copy] * room[high, low]
