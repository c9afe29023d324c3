"""This module maximises a likelihood that holds an integral, and measures that integral's error.

All starts first climb on one rough rule. Each distinct maximum then climbs on grids that follow the parameters, and
last on fixed ones, until a rule with more nodes neither changes the log-likelihood nor moves an estimate.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import Faults, NoEstimateError, RangeError, listing
from logsum.core.likelihood import Evaluation, Likelihood
from logsum.core.notes import note
from logsum.core.parameters import Parameters
from logsum.estimation import refit as plain
from logsum.estimation.attempt import SAME
from logsum.estimation.fit import Fit, Maximum, maximise
from logsum.estimation.newton import value_at
from logsum.estimation.quasi_newton import search_for
from logsum.mixture import nodes
from logsum.mixture.likelihood import MixedLikelihood, terms_of
from logsum.mixture.posterior import Posterior
from logsum.run.progress import describe

MOST_MOVE = 0.1  # standard errors
_NOISY = 1.0  # a decrement within which the noise of points that move hides any gain
_MOST_CHANGE = 0.2  # in a standard error
_FAR = 3.0  # standard errors, beyond which one Newton step is not to be trusted
_MOST_ROUNDS = 14
_NEAR, _FOLLOWING_STEPS = 0.1, 25  # a decrement from which fixed grids take over
_SCORE_POINTS = 256, 512, 1024, 2048
_SCORE_TOLERANCE = 1e-4  # relative, with Sobol points
_EMPTY = 0.5  # panels
_TWINS = 0.02  # in a panel's log-likelihood


class Accuracy(NamedTuple):
    """This says how good an integral over the random terms is."""

    rule: str  # "adaptive grid" or "scrambled Sobol"
    nodes: float  # for a panel, over all classes, on average
    error: float  # what more nodes add to the log-likelihood; in `score`, what the last that were added did
    move: float | None = None  # the most that they move an estimate, in standard errors

    @classmethod
    def of(cls, likelihood: MixedLikelihood, error: float, move: float | None = None) -> "Accuracy":
        count = sum(len(rule.unit) for rule in likelihood.rules) / len(likelihood.panels)
        return cls("scrambled Sobol" if likelihood.has_points else "adaptive grid", count, error, move)


def _rules_at(
    likelihood: MixedLikelihood, theta: Floats, points: int, tolerance: float = nodes.TOLERANCE
) -> tuple[MixedLikelihood, MixedLikelihood, Floats]:
    """Return the likelihood on rules fitted to `theta` and on finer ones, and the grids' errors [panel, class]."""
    describe("choosing the nodes")
    pairs, errors = [], np.zeros((len(likelihood.panels), len(likelihood.models)))
    for index, model in enumerate(likelihood.models):
        if 0 < len(model.terms) <= nodes.MOST_ON_GRID:
            grids = nodes.adapt(likelihood.integrand(model, theta), terms_of(model), len(errors), tolerance)
            pairs.append(grids[:2])
            errors[:, index] = grids.errors
        elif model.terms and model.separate:
            peaks = nodes.find_peaks(likelihood.integrand(model, theta), terms_of(model), likelihood.panels.keys)
            likelihood.require_memory(model, 4 * points * int(peaks.factors.sum()))
            pairs.append((peaks.cells(terms_of(model), points), peaks.cells(terms_of(model), 2 * points)))
        else:
            pairs.append((likelihood.fixed_rule(model, points), likelihood.fixed_rule(model, 2 * points)))
    coarse, fine = zip(*pairs, strict=True)
    return likelihood.with_rules(coarse, theta, points), likelihood.with_rules(fine, theta, 2 * points), errors


def integrate(likelihood: MixedLikelihood, theta: Floats) -> tuple[Posterior, Accuracy | None]:
    """Solve the mixture at `theta`, with as many nodes as its log-likelihood needs."""
    if not likelihood.has_terms:
        return likelihood.at(theta), None
    last = None
    for points in _SCORE_POINTS:
        coarse, fine, errors = _rules_at(likelihood, theta, points)
        found = fine.at(theta)
        if not fine.has_points:
            error = -float(fine.panels.weights @ (found.classes * errors).sum(axis=1))
            if abs(error) > 10 * nodes.TOLERANCE * max(abs(found.log_likelihood), len(errors)):
                note(
                    f"the log-likelihood is good only to {abs(error):.2g}. Does a formula jump as a random term grows?"
                )
            break
        error = found.log_likelihood - (coarse.at(theta).log_likelihood if last is None else last)
        copies = sum(len(rule.unit) * model.bytes_each() for rule, model in zip(fine.rules, fine.models, strict=True))
        if abs(error) <= _SCORE_TOLERANCE * abs(last := found.log_likelihood) or copies > 3e8:
            break
    return found, Accuracy.of(fine, error)


class MixedFit(NamedTuple):
    """The highest maximum, with a likelihood that holds around it."""

    fit: Fit
    likelihood: MixedLikelihood
    accuracy: Accuracy | None


def maximise_mixture(
    likelihood: MixedLikelihood,
    parameters: Parameters,
    exact_hessian: bool = False,
    most_steps: int = 200,
    checkpoint: Path | None = None,
    starts: int | None = None,
) -> MixedFit:
    """Find the maximum-likelihood estimate. The arguments are those of `estimation.fit.maximise`."""
    fit = _explained(likelihood, parameters, exact_hessian and not likelihood.has_terms, most_steps, checkpoint, starts)
    if not likelihood.has_terms:
        return MixedFit(fit, likelihood, None)
    found: list[MixedFit] = []
    maxima, failed = list[Maximum](), [maximum for maximum in fit.maxima if maximum.outcome != "maximum"]
    evaluations = fit.evaluations
    for maximum in _distinct(fit):
        theta = likelihood.upright(maximum.theta, parameters.bounds)
        following = _Following(likelihood, theta, 2 * likelihood.points, 30 * nodes.TOLERANCE)
        value, theta, spent = following.climb(parameters.bounds, most_steps)
        evaluations += spent
        alike = (index for index, own in enumerate(maxima) if following.has_points and _alike(fit, own.theta, theta))
        if (same := next(alike, _known(maxima, value))) is None:
            try:
                found.append(_refined(following.last, parameters, theta, exact_hessian, most_steps))
            except NoEstimateError as error:
                if all(value > own.log_likelihood for own in maxima):
                    raise
                failed.append(Maximum(value, theta, maximum.starts, error.reason))
                continue
            value, theta = found[-1].fit.information.log_likelihood, found[-1].fit.theta
            evaluations, same = evaluations + found[-1].fit.evaluations, _known(maxima, value)
        if same is None:
            maxima.append(Maximum(value, theta, maximum.starts))
        else:
            maxima[same] = maxima[same]._replace(starts=maxima[same].starts + maximum.starts)
    best = max(found, key=lambda own: own.fit.information.log_likelihood)
    ends = *sorted(maxima, key=lambda own: -own.log_likelihood), *failed
    return best._replace(fit=replace(best.fit, evaluations=evaluations, maxima=ends))


def _known(maxima: list[Maximum], value: float) -> int | None:
    return next((index for index, own in enumerate(maxima) if abs(own.log_likelihood - value) < 2 * SAME), None)


class _Following(MixedLikelihood):
    """A likelihood whose rules are fitted anew at each parameter vector, so that it holds everywhere.

    With a `hessian`, they stay over moves that are small by it, so that a search can end on a smooth function.
    """

    def __init__(
        self, like: MixedLikelihood, start: Floats, points: int, tolerance: float, hessian: Floats | None = None
    ) -> None:
        super().__init__(like.models, like.membership, like.panels, start, points=points)
        self.tolerance, self.hessian = tolerance, hessian
        self.last = like  # on the rules that were fitted last

    def at(self, theta: Floats) -> Posterior:
        move = theta - self.last.start
        if self.hessian is None or self.last.is_rough or move @ self.hessian @ move > _NEAR:
            self.last = _rules_at(self, theta, self.points, self.tolerance)[0]
        return self.last.at(theta)

    def climb(self, bounds: Floats, most_steps: int) -> tuple[float, Floats, int]:
        """Climb from the start to near a maximum. Return its height, where it is, and the number of evaluations."""
        search = search_for(self, bounds, self.start)
        near, steps = (_NOISY, _FOLLOWING_STEPS // 3) if self.has_points else (_NEAR, _FOLLOWING_STEPS)
        point, stepped, converged = search.climb(search.begin(self.start, 1.0), near, min(most_steps, steps))
        if converged and self.exact:
            return point.value + point.gradient @ (stepped - point.theta) / 2, stepped, search.evaluations
        return point.value, point.theta, search.evaluations


def _alike(fit: Fit, one: Floats, other: Floats) -> bool:
    """Tell whether two points, but for their signs, are within the noise of a rough rule."""
    errors = np.sqrt(np.nan_to_num(fit.covariances["hessian"].diagonal()))
    return bool((np.abs(np.abs(one) - np.abs(other)) <= 1.5 * errors).all())


def _distinct(fit: Fit) -> list[Maximum]:
    """Join the maxima that differ only in the signs of spreads, which a rough rule may tell apart."""
    kept: list[Maximum] = []
    for maximum in (own for own in fit.maxima if own.outcome == "maximum"):
        for index, other in enumerate(kept):
            if _alike(fit, maximum.theta, other.theta):
                kept[index] = other._replace(starts=other.starts + maximum.starts)
                break
        else:
            kept.append(maximum)
    return kept


def _refined(
    likelihood: MixedLikelihood, parameters: Parameters, theta: Floats, exact: bool, most_steps: int
) -> MixedFit:
    """Climb from `theta` on ever better rules, until more nodes make no difference."""
    points, tolerance, evaluations = likelihood.points, nodes.TOLERANCE, 0
    for attempt in range(_MOST_ROUNDS):
        start = parameters.with_values(dict(zip(parameters.names, theta.tolist(), strict=True)), Faults())
        fit = _explained(likelihood, start, exact, most_steps, None, 1)
        theta, evaluations = fit.theta, evaluations + fit.evaluations + 1
        coarse, fine, _ = _rules_at(likelihood, theta, points, tolerance)
        check = fine.evaluate(theta, hessian=fine.has_points)
        moves = _moves(fit, check)
        error = check.log_likelihood - fit.information.log_likelihood
        # A grid is cheap to improve, so it is held to more. The log-likelihood that is reported is the finer rule's.
        strict = not fine.has_points and attempt < _MOST_ROUNDS // 2
        close = moves.max() < MOST_MOVE / 10 and abs(error) <= 10 * nodes.TOLERANCE * abs(check.log_likelihood)
        if close or (not strict and moves.max() < MOST_MOVE):
            accuracy = Accuracy.of(likelihood, error, float(moves.max()))
            information = replace(fit.information, log_likelihood=check.log_likelihood)
            fit = replace(fit, evaluations=evaluations, information=information)
            everywhere = _Following(likelihood, theta, fine.points, tolerance, information.hessian)
            return MixedFit(fit, everywhere, accuracy)
        if fine.has_points and check.exact and MOST_MOVE < moves.max() < _FAR and attempt < _MOST_ROUNDS // 2:
            # Fixed points hold a search back, since narrow peaks soon leave them. So step first, and then place them.
            stepped = np.clip(theta + _inverse(fit, check) @ check.gradient, *parameters.bounds)
            theta = stepped if value_at(fine, stepped) > -np.inf else theta
            likelihood = _rules_at(likelihood, theta, points * (1 if moves.max() > 3 * MOST_MOVE else 2))[0]
        else:
            likelihood = fine if fine.has_points or attempt else coarse
        points = likelihood.points
    names = [name for name, move in zip(parameters.names, moves, strict=True) if move >= MOST_MOVE]
    raise NoEstimateError("not converged", names, f"More nodes still move these by {moves.max():.2g} standard errors.")


def _moves(fit: Fit, check: Evaluation) -> Floats:
    """Return how far a finer rule would move each estimate, in standard errors.

    A search on fixed points can stop where a peak leaves them, and the Hessian there is far too large. So the finer
    rule's own Hessian counts too, and if it is exact, so does a change in each standard error.
    """
    covariances = [np.nan_to_num(fit.covariances["hessian"])]
    covariances += [] if check.hessian is None else [_inverse(fit, check)]
    errors = np.where(fit.at_bound, 1.0, np.sqrt(np.abs([own.diagonal() for own in covariances])))
    moves = [np.abs(own @ check.gradient) / errors[-1] for own in covariances]
    moves += [np.abs(errors[0] / errors[-1] - 1) * MOST_MOVE / _MOST_CHANGE] * (
        check.hessian is not None and check.exact
    )
    return np.max(moves, axis=0)


def _inverse(fit: Fit, check: Evaluation) -> Floats:
    """Invert the finer rule's Hessian, with zeros for the parameters at a bound."""
    assert check.hessian is not None
    free, inverse = np.ix_(~fit.at_bound, ~fit.at_bound), np.zeros_like(check.hessian)
    inverse[free] = np.linalg.pinv(check.hessian[free], rtol=0, hermitian=True)
    return inverse


def _explained(likelihood: MixedLikelihood, *arguments: Any) -> Fit:
    """Maximise, and where there is no estimate say whether the classes are to blame."""
    try:
        return maximise(likelihood, *arguments)
    except NoEstimateError as error:
        try:
            notes = class_notes(likelihood.at(likelihood.highest[1])) if likelihood.highest else []
        except RangeError:
            notes = []
        raise NoEstimateError(error.reason, error.parameters, " ".join([*notes, error.detail])) from None


def class_notes(posterior: Posterior) -> list[str]:
    """Name the classes that are empty, and those that coincide."""
    names, empty = list(posterior.likelihood.membership.classes), posterior.empty(_EMPTY)
    notes = [
        f"The classes {names[one]} and {names[other]} coincide, so the data needs only one of them."
        for one, other in posterior.twins(_TWINS)
        if not (empty[one] or empty[other])
    ]
    if empty.any():
        gone = [name for name, own in zip(names, empty, strict=True) if own]
        notes.append(f"The class{'es' * (len(gone) > 1)} {listing(gone)} {'are' if len(gone) > 1 else 'is'} empty.")
    return notes


def refit(likelihood: Likelihood, parameters: Parameters) -> Floats:
    """Find the maximum of any likelihood from the parameters' values, which are near it."""
    if isinstance(likelihood, MixedLikelihood):
        return maximise_mixture(likelihood, parameters, starts=1).fit.theta
    return plain.refit(likelihood, parameters)
