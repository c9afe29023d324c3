"""Maximum likelihood from any start: warm up on subsamples, climb, then measure and test the maximum."""

import hashlib
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, NoEstimateError, RangeError
from logsum.core.likelihood import Information, Likelihood, default_starts, is_concave
from logsum.core.parameters import Parameters
from logsum.estimation.covariance import covariances
from logsum.estimation.diagnosis import Diagnosis, Surroundings, diagnose, involved, never_chosen
from logsum.estimation.newton import FIRST_RADIUS, NEAR, NewtonSearch, Point, evaluate, value_at
from logsum.estimation.quasi_newton import QuasiNewtonPoint, positive, search_for
from logsum.estimation.starts import best_start, random_start
from logsum.estimation.step import Quadratic
from logsum.run.checkpoint import Checkpoint
from logsum.run.progress import describe, log

__all__ = ["Fit", "Maximum", "best_start", "maximise"]

_WARM_UP_PENALTY = 0.05  # per squared unit of utility: a subsample often has no finite maximum of its own
_CHEAP_SECONDS = 0.5  # a gradient this quick is worth repeating until rounding is all that is left
_SAVE_EVERY = 0.25  # seconds
_SAME = 0.01  # maxima whose log-likelihoods are this close count as one, as when two classes swap names
_SLOW = 12  # steps, after which a concave likelihood's climb may be chasing a maximum that is not there
_MOST_RESTARTS = 12  # from saddles and the like, for one start
_ROUGH_TOLERANCE = 1e-3  # a decrement from which one step with the true Hessian does what takes a guide several
_REMEASURE = 1.5e-3  # a squared move, in standard errors, after which the true Hessian is measured again


class Maximum(NamedTuple):
    """Where one or more of the starts ended."""

    log_likelihood: float
    theta: Floats
    starts: int  # how many ended here
    outcome: str = "maximum"  # or the reason why it is none, as in NoEstimateError


@dataclass(frozen=True)
class Fit:
    """The highest maximum found, with what its standard errors are made of."""

    theta: Floats
    at_bound: Bools
    information: Information
    covariances: dict[str, Floats]  # "hessian", "bhhh" and "robust"; NaN where there is none
    evaluations: int
    decrement: float
    maxima: tuple[Maximum, ...] = ()  # every distinct end of a start, highest first


def maximise(
    likelihood: Likelihood,
    parameters: Parameters,
    exact_hessian: bool = False,
    most_steps: int = 200,
    checkpoint: Path | None = None,
    starts: int | None = None,
) -> Fit:
    """Find the maximum-likelihood estimate.

    Parameters
    ----------
    likelihood
        The function to maximise.
    parameters
        The start values and bounds.
    exact_hessian
        Whether to insist on exact standard errors.
    most_steps
        The limit for each climb, on a subsample or on all observations.
    checkpoint
        A file to save progress in and to resume from. The caller removes it.
    starts
        How many starts to try: the given values, then seeded random ones. By default the likelihood chooses.

    Returns
    -------
    Fit
        The highest maximum. NoEstimateError is raised unless the highest point found is a strict, finite one.
    """
    if not parameters.free:
        raise InputError("the model has no free parameter to estimate.")
    starts = default_starts(likelihood) if starts is None else starts
    whole_number("starts", starts)
    return _Fitting(likelihood, parameters, exact_hessian, most_steps, starts, checkpoint).run()


@dataclass(eq=False)
class _End:
    """The result of a start, and how many reached it."""

    value: float
    theta: Floats
    scale: Floats
    outcome: Fit | NoEstimateError
    starts: int = 1

    def listed(self) -> Maximum:
        outcome = "maximum" if isinstance(self.outcome, Fit) else self.outcome.reason
        return Maximum(self.value, self.theta, self.starts, outcome)


@dataclass
class _Attempt:
    """The search from one start, as it stands."""

    stage: int
    search: NewtonSearch
    point: Point
    gentle: Bools  # moved to a bound that the likelihood rises to unnoticeably
    earlier_evaluations: int = 0
    restarts: int = 0
    measured: tuple[Floats, Information] | None = field(default=None, repr=False)  # the last Hessian, and where

    @property
    def evaluations(self) -> int:
        return self.earlier_evaluations + self.search.evaluations


class _Fitting:
    def __init__(
        self,
        likelihood: Likelihood,
        parameters: Parameters,
        exact: bool,
        most_steps: int,
        starts: int,
        path: Path | None,
    ) -> None:
        self.likelihood, self.parameters, self.names = likelihood, parameters, np.array(parameters.names, object)
        self.exact, self.most_steps, self.starts, self.concave = exact, most_steps, starts, is_concave(likelihood)
        self.bounds = parameters.bounds
        self.stages = [*likelihood.warm_ups(), likelihood]
        self.last = len(self.stages) - 1
        self.tolerance = 1e-5 if likelihood.seconds > _CHEAP_SECONDS else 1e-11
        self.ends: list[_End] = []
        self.states: dict[str, dict[str, Any]] = {}  # what is saved of each start so far, by its number
        self.number, self.saved_at, self.checkpoint = 0, time.monotonic(), None
        if path is not None:
            fingerprint = hashlib.sha256(f"{likelihood.fingerprint()}{parameters.free}{len(self.stages)}".encode())
            self.checkpoint = Checkpoint(path, fingerprint.hexdigest())

    def run(self) -> Fit:
        if self.checkpoint and (state := self.checkpoint.load()):
            self.states = state.pop("later_starts", {}) | {"0": state}
            done = sum(own["evaluations"] for own in self.states.values())
            log.warning("Resuming from the checkpoint %s, after %d evaluations.", self.checkpoint.path, done)
        evaluations = 0
        for number in range(self.starts):
            self.number = number
            try:
                attempt = self.resumed() if str(self.number) in self.states else self.begun()
                if (end := self.follow(attempt)) not in self.ends:
                    self.ends.append(end)
                evaluations += attempt.evaluations
            except RangeError:  # a random start may have a value on a subsample only
                if not self.number:
                    raise
        # A maximum wins over a failure that is no higher.
        self.ends.sort(key=lambda end: -end.value - _SAME * isinstance(end.outcome, Fit))
        if isinstance(best := self.ends[0].outcome, Fit):
            return replace(best, evaluations=evaluations, maxima=tuple(end.listed() for end in self.ends))
        if self.checkpoint and best.reason != "not converged":
            self.checkpoint.remove()
        if local := [end.value for end in self.ends if isinstance(end.outcome, Fit)]:
            also = (
                f" Another start found a local maximum, but lower: {local[0]:,.2f} against {self.ends[0].value:,.2f}."
            )
            raise NoEstimateError(best.reason, best.parameters, best.detail + also)
        raise best

    def search(self, stage: int, centre: Floats) -> NewtonSearch:
        search = search_for(self.stages[stage], self.bounds, centre, _WARM_UP_PENALTY * (stage < self.last))
        if self.concave:  # a subsample may lack a rare feature, and so misjudge its size
            penalty = _WARM_UP_PENALTY * self.likelihood.scale**2 * (stage < self.last)
            return replace(search, metric=self.likelihood.metric, penalty=penalty)
        return search

    def begun(self) -> _Attempt:
        describe(self.label(0))
        theta = best_start(self.likelihood, self.stages[0], self.parameters)
        if self.number:  # by turns around the first start's end, and around its beginning
            first = self.ends[0]
            centre = first.theta if self.number % 2 and isinstance(first.outcome, Fit) else theta
            scale = np.maximum(first.scale, 0.1 * self.likelihood.scale)
            theta = random_start(self.stages[0], centre, scale, self.bounds, self.number)
        search = self.search(0, theta)
        return _Attempt(0, search, search.begin(theta, FIRST_RADIUS), np.zeros(len(theta), bool))

    def resumed(self) -> _Attempt:
        state = self.states[str(self.number)]
        search, gentle = self.search(state["stage"], np.array(state["centre"])), np.zeros(len(self.names), bool)
        gentle[state.get("gentle", [])] = True
        point = search.restore(state["point"])
        return _Attempt(state["stage"], search, point, gentle, state["evaluations"], state.get("restarts", 0))

    def save(self, attempt: _Attempt, ended: bool = False) -> None:
        """Write the checkpoint now and then. The last state of a start is kept for the writes of later ones."""
        due = time.monotonic() - self.saved_at >= _SAVE_EVERY and not ended
        # The true Hessian is not saved, so a fit resumes from before it was measured.
        if self.checkpoint and (due or (ended and self.starts > 1)) and not attempt.measured:
            state = {
                "stage": attempt.stage,
                "centre": attempt.search.centre.tolist(),
                "evaluations": attempt.evaluations,
                "point": attempt.point.to_json(),
                "gentle": np.flatnonzero(attempt.gentle).tolist(),
                "restarts": attempt.restarts,
            }
            self.states[str(self.number)] = state
            if due:
                later = {number: own for number, own in self.states.items() if number != "0"}
                self.checkpoint.save(self.states["0"] | {"later_starts": later})
                self.saved_at = time.monotonic()

    def label(self, stage: int) -> str:
        start = f"start {self.number + 1} of {self.starts}, " * (self.starts > 1)
        return start + ("all observations" if stage == self.last else f"warm-up {stage + 1} of {self.last}")

    def follow(self, attempt: _Attempt) -> _End:
        """Take one start through the warm-ups to its end, which may be one that is known."""
        outcome: Fit | NoEstimateError | None = None
        while outcome is None:
            try:
                theta, converged = self.climb(attempt)
                if attempt.stage < self.last:
                    self.after_warm_up(attempt, theta)
                    continue
                self.save(attempt, ended=True)
                for end in self.ends:
                    if converged and abs(end.value - attempt.point.value) < _SAME and isinstance(end.outcome, Fit):
                        end.starts += 1
                        return end
                outcome = self.conclude(attempt, theta, converged)
            except NoEstimateError as error:
                outcome = error
        point = attempt.point
        if isinstance(outcome, Fit):
            return _End(float(outcome.information.log_likelihood), outcome.theta, self.scale(point), outcome)
        return _End(point.value, point.theta, self.scale(point), outcome)

    def climb(self, attempt: _Attempt) -> tuple[Floats, bool]:
        label = self.label(attempt.stage)

        def on_step(point: Point) -> None:
            describe(f"{label}, step {point.steps}: log-likelihood {point.value:,.2f}")
            facts = point.steps, point.value, point.decrement, point.radius
            log.debug("%s, step %d: %.6f, decrement %.3g, radius %.3g", label, *facts)
            attempt.point = point
            self.save(attempt)
            if self.concave and attempt.stage == self.last and point.steps % _SLOW == 0 and point.decrement < NEAR:
                self.refuse(np.zeros(len(self.names), bool), never_chosen(self.likelihood, point, self.bounds))

        # A subsample's maximum is itself off by a decrement of about the number of parameters.
        tolerance = self.tolerance if attempt.stage == self.last else len(self.names) / 2
        if self.is_rough(attempt):
            tolerance = max(tolerance, _ROUGH_TOLERANCE)
        attempt.point, theta, converged = attempt.search.climb(attempt.point, tolerance, self.most_steps, on_step)
        return theta, converged

    def is_rough(self, attempt: _Attempt) -> bool:
        """Tell whether this climb may stop early, and leave the rest to the true Hessian."""
        point, dear = attempt.point, self.likelihood.seconds > _CHEAP_SECONDS
        return dear and isinstance(point, QuasiNewtonPoint) and not point.exact and not attempt.measured

    def move(self, attempt: _Attempt, stage: int, theta: Floats, learnt: bool = True) -> None:
        """Begin a new climb at `theta`, or else at the last point, or else at the start."""
        describe(self.label(stage))
        radius, spent = max(attempt.point.radius, 1.0) if learnt else 1.0, attempt.evaluations
        for fallback in (attempt.point.theta, best_start, None):
            search = self.search(stage, theta)
            try:
                attempt.point = search.begin(theta, radius, attempt.point if learnt else None)
                break
            except RangeError:  # a larger sample may have a smaller domain
                if fallback is None:
                    raise
                theta = (
                    fallback(self.likelihood, search.likelihood, self.parameters) if callable(fallback) else fallback
                )
        attempt.stage, attempt.search, attempt.earlier_evaluations, attempt.measured = stage, search, spent, None
        self.save(attempt)

    def scale(self, point: Point) -> Floats:
        """Return the scale at a point, kept above 0 for the parameters that have lost their effect."""
        if not isinstance(point, QuasiNewtonPoint):
            return self.likelihood.scale
        floor = 1e-3 / (1 + np.abs(point.theta))
        return np.where(point.scale > 0, np.maximum(point.scale, floor), self.likelihood.scale)

    def guide(self, point: QuasiNewtonPoint) -> Floats:
        return positive(point.hessian, np.diag(self.scale(point) ** 2), 1e-2)

    def after_warm_up(self, attempt: _Attempt, theta: Floats) -> None:
        """Go on to the next sample. First look for a saddle on the smallest, where the true Hessian is cheap."""
        point, likelihood = attempt.point, attempt.search.likelihood
        if not isinstance(point, QuasiNewtonPoint):
            return self.move(attempt, attempt.stage + 1, theta)
        if value_at(likelihood, theta) < point.value - 1:
            theta = point.theta
        if attempt.stage or self.number:
            return self.move(attempt, attempt.stage + 1, theta)
        guide = self.guide(point)
        information = likelihood.information(point.theta, guide, False)
        around = Surroundings(likelihood, point.theta, information, self.scale(point), self.bounds)
        if attempt.restarts < 3 and around.leave_saddle() and around.gain > 0.25:
            attempt.restarts += 1
            return self.move(attempt, 0, around.higher(), learnt=False)
        if not point.exact:
            attempt.point = replace(point, hessian=positive(information.hessian, guide, 1 / 3))
        # A saddle of the whole sample may be none here. A tenth of a standard error breaks its symmetry.
        root = np.linalg.cholesky(guide + point.metric)
        nudge = np.linalg.solve(root.T, np.random.default_rng(0).uniform(0.05, 0.15, len(theta)))
        theta = around.best if around.has_higher else theta
        most = 0.05 * (1 + np.abs(theta))
        nudged = np.clip(theta + nudge.clip(-most, most), *self.bounds)
        return self.move(attempt, 1, nudged if value_at(likelihood, nudged) > point.value - len(theta) else theta)

    def conclude(self, attempt: _Attempt, theta: Floats, converged: bool) -> Fit | None:
        """Test the end of a climb on all observations. Return the fit, or None after setting up another climb."""
        point, likelihood, scale = attempt.point, self.likelihood, self.scale(attempt.point)
        # A search that is stuck, or has all but stopped rising, may be on a plateau or a ridge. The tests will tell.
        rising = point.decrement > 0.1 and point.steps >= self.most_steps
        if (not converged and (rising or _at_edge(point))) or attempt.restarts > _MOST_RESTARTS:
            raise self.unconverged(attempt)
        rough, latest, stepped = self.is_rough(attempt), None, theta
        if isinstance(point, QuasiNewtonPoint):
            theta, information = self.measure(attempt, theta if converged else point.theta)
        else:
            latest = attempt.search.latest or evaluate(likelihood, point.theta, True)
            assert latest.hessian is not None
            information = likelihood.information(theta, latest.hessian + np.diag(1e-6 * scale**2), self.exact)
        around = Surroundings(likelihood, theta, information, scale, self.bounds)
        at_bound = (theta <= self.bounds[0]) | (theta >= self.bounds[1])
        if not around.leave_saddle():
            if rough and converged:
                return self.polish(attempt, information)
            diagnosis = self.diagnose(attempt, around, at_bound)
        if around.has_higher:
            attempt.restarts += 1
            return self.move(attempt, self.last, around.higher(), learnt=False)
        unbounded = np.zeros(len(theta), bool)
        for direction in diagnosis.rising:
            moving = involved(direction * scale)
            ends = np.where(direction > 0, self.bounds[1], self.bounds[0])
            room = (ends - theta)[moving] / direction[moving]
            if np.isfinite(room.min()) and not diagnosis.flat.any() and not attempt.gentle[moving].all():
                stopper = np.flatnonzero(moving)[room.argmin()]
                moved = np.clip(theta + room.min() * direction * moving, *self.bounds)
                moved[stopper], attempt.gentle[stopper] = ends[stopper], True
                attempt.restarts += not self.concave
                return self.move(attempt, self.last, moved)
            unbounded |= moving & (self.concave or not np.isfinite(room.min()))
        self.refuse(diagnosis.flat, unbounded)
        if isinstance(point, QuasiNewtonPoint) and point.ridge:
            latest = evaluate(likelihood, theta, True)
        if latest and latest.ridge:
            raise NoEstimateError("not identified", self.names[list(latest.ridge)].tolist(), latest.ridge_reason)
        if not converged:
            raise self.unconverged(attempt)
        if isinstance(point, QuasiNewtonPoint) and self.falls_short(point, theta, information):
            return self.polish(attempt, information)
        decrement = float(abs(point.gradient @ (stepped - point.theta)))
        return Fit(theta, at_bound, information, covariances(information, at_bound, scale), 0, decrement)

    def polish(self, attempt: _Attempt, information: Information) -> None:
        """Set up a climb with the true Hessian in place of the search's own."""
        point = attempt.point
        assert isinstance(point, QuasiNewtonPoint)
        attempt.point = replace(point, hessian=information.hessian, hessian_age=0, radius=max(point.radius, 1.0))
        attempt.restarts += 1

    def measure(self, attempt: _Attempt, theta: Floats) -> tuple[Floats, Information]:
        """Measure the true Hessian, unless that has been done very near. `theta` may lie just outside the domain."""
        point = attempt.point
        assert isinstance(point, QuasiNewtonPoint)
        if attempt.measured:
            where, known = attempt.measured
            move = theta - where
            short = (np.abs(move) < 0.05 * (1 + np.abs(where))).all()
            if short and abs(move @ known.hessian @ move) < min(_REMEASURE, 1e3 * self.tolerance):
                return point.theta, replace(known, log_likelihood=point.value)
        try:
            information = self.likelihood.information(theta, self.guide(point), self.exact)
        except RangeError:
            if theta is point.theta:
                raise self.unconverged(attempt, at_edge=True) from None
            return self.measure(attempt, point.theta)
        if information.log_likelihood < point.value - _SAME and theta is not point.theta:
            return self.measure(attempt, point.theta)  # the last step was long, along a direction that seemed flat
        attempt.measured = theta, information
        return theta, information

    def falls_short(self, point: QuasiNewtonPoint, theta: Floats, information: Information) -> bool:
        """Tell whether the true Hessian puts the maximum well beyond where the search's own estimate of it does."""
        quadratic = Quadratic(point.gradient, information.hessian, point.metric, *(self.bounds - point.theta))
        return 2 * (quadratic.gain(quadratic.newton) - quadratic.gain(theta - point.theta)) > 10 * self.tolerance

    def diagnose(self, attempt: _Attempt, around: Surroundings, at_bound: Bools) -> Diagnosis:
        point, theta, information, scale = attempt.point, around.theta, around.information, around.scale
        # A ridge may run from a bound, unless the likelihood presses against it.
        pressed = attempt.search.pressed(point) & (np.abs(point.gradient) > 1e-6 * scale)
        loose = ~pressed & ~(at_bound & attempt.gentle)
        if not self.concave:
            return around.diagnose(loose)
        diagnosis = diagnose(self.likelihood, theta, information, ~at_bound)
        if at_bound.any() and not diagnosis.flat.any():
            return replace(diagnosis, flat=diagnose(self.likelihood, theta, information, loose).flat)
        return diagnosis

    def unconverged(self, attempt: _Attempt, at_edge: bool = False) -> NoEstimateError:
        point = attempt.point
        sizes = self.scale(point) if isinstance(point, QuasiNewtonPoint) else self.likelihood.metric.diagonal() ** 0.5
        slopes = np.abs(point.gradient) / sizes * ~attempt.search.pressed(point)
        blamed = slopes >= 0.1 * slopes.max()
        detail = f"After {point.steps} steps the log-likelihood, {point.value:,.4f}, still rises with these."
        if isinstance(point, QuasiNewtonPoint) and (at_edge or _at_edge(point)):
            blamed = point.reach != 0 if point.reach.any() else blamed
            detail = "The log-likelihood rises towards values at which a formula is undefined. Bound or fix these."
        return NoEstimateError("not converged", self.names[blamed].tolist(), detail)

    def refuse(self, flat: Bools, unbounded: Bools) -> None:
        if flat.any():
            also = f" Also, there is no finite maximum in {', '.join(self.names[unbounded])}." * bool(unbounded.any())
            detail = "These can change together, or change nothing, with the likelihood the same. Fix or remove one."
            raise NoEstimateError("not identified", self.names[flat].tolist(), detail + also)
        if unbounded.any():
            raise NoEstimateError(
                "no finite maximum",
                self.names[unbounded].tolist(),
                "The likelihood keeps rising as these grow without end, as for a choice that nobody in the data "
                "makes, or that everybody does. Remove that choice, or fix or bound these.",
            )


def _at_edge(point: Point) -> bool:
    """Tell whether the search has stopped against the edge of the domain."""
    return isinstance(point, QuasiNewtonPoint) and bool(point.reach.any()) and point.radius == 0
