"""The search from one start warms up on subsamples, climbs, measures the true Hessian and tests the maximum."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.likelihood import Information, Likelihood, is_concave
from logsum.core.parameters import Parameters
from logsum.estimation.diagnosis import Diagnosis, Surroundings, diagnose, involved, never_chosen
from logsum.estimation.newton import FIRST_RADIUS, NEAR, NewtonSearch, Point, evaluate, value_at
from logsum.estimation.quasi_newton import QuasiNewtonPoint, positive, search_for
from logsum.estimation.starts import best_start
from logsum.estimation.step import Quadratic
from logsum.run.progress import describe, log

SAME = 0.01  # maxima whose log-likelihoods are this close count as one, as when two classes swap names
WARM_UP_PENALTY = 0.05  # per squared unit of utility: a subsample often has no finite maximum of its own
_SLOW = 8  # steps near a concave likelihood's maximum. If they leave a decrement above 1e-4, it may not be there
_MOST_RESTARTS = 12  # from saddles and the like
_ROUGH_TOLERANCE = 1e-3  # a decrement from which one step with the true Hessian does what takes a guide several
_REMEASURE = 1.5e-3  # a squared move, in standard errors, after which the true Hessian is measured again
_AT_EDGE = "The log-likelihood rises towards values at which the model is undefined. Bound or fix these."


@dataclass(frozen=True)
class FitTask:
    """This holds what all starts share."""

    stages: Sequence[Likelihood]  # the warm-ups, then the likelihood itself
    parameters: Parameters
    starts: int
    most_steps: int
    costly: bool  # gradients take long enough to be worth saving
    exact_hessian: bool

    @property
    def likelihood(self) -> Likelihood:
        return self.stages[-1]

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.costly else 1e-11

    @cached_property
    def bounds(self) -> Floats:
        return self.parameters.bounds

    def at_bound(self, theta: Floats) -> Bools:
        return (theta <= self.bounds[0]) | (theta >= self.bounds[1])

    def names(self, chosen: Any) -> list[str]:
        return np.array(self.parameters.names, object)[chosen].tolist()

    def label(self, number: int, stage: int) -> str:
        start, last = f"start {number + 1} of {self.starts}, " * (self.starts > 1), len(self.stages) - 1
        return start + ("all observations" if stage == last else f"warm-up {stage + 1} of {last}")


@dataclass(eq=False)
class Ending:
    """This says where a start ended. A maximum has its `information`, and anything else has an `error`."""

    value: float
    theta: Floats
    scale: Floats
    information: Information | None = None
    decrement: float = np.nan
    error: NoEstimateError | None = None
    starts: int = 0  # how many ended here


class Attempt:
    """This searches from start `number`, which is a point or an earlier `state`. It calls `save` after each step."""

    def __init__(
        self, task: FitTask, number: int, start: Floats | dict[str, Any], save: Callable[["Attempt", bool], None]
    ) -> None:
        self.task, self.number, self.on_save, self.last = task, number, save, len(task.stages) - 1
        self.concave = is_concave(task.likelihood)
        self.measured: tuple[Floats, Information] | None = None  # the true Hessian, and where it was measured
        self.gentle = np.zeros(len(task.parameters.free), bool)  # at a bound that the likelihood rises to unnoticeably
        state: dict[str, Any] = start if isinstance(start, dict) else {"stage": 0, "centre": start, "evaluations": 0}
        self.stage, self.spent, self.restarts = state["stage"], state["evaluations"], state.get("restarts", 0)
        self.gentle[state.get("gentle", [])] = True
        self.search = search = self._search(self.stage, np.array(state["centre"]))
        self.point = search.restore(state["point"]) if "point" in state else search.begin(search.centre, FIRST_RADIUS)

    @property
    def evaluations(self) -> int:
        return self.spent + self.search.evaluations

    def state(self) -> dict[str, Any]:
        """Return all that is needed to go on from here, as JSON."""
        return {
            "stage": self.stage,
            "centre": self.search.centre.tolist(),
            "evaluations": self.evaluations,
            "point": self.point.to_json(),
            "gentle": np.flatnonzero(self.gentle).tolist(),
            "restarts": self.restarts,
        }

    def warm_up(self) -> Floats:
        """Climb on the first sample alone, and return where that ends."""
        return self._climb()[0]

    def run(self, known: Sequence[Ending]) -> Ending:
        """Search to the end, which may be a maximum that is `known` from another start."""
        try:
            while True:
                theta, converged = self._climb()
                if self.stage < self.last:
                    self._after_warm_up(theta)
                    continue
                self._save(ended=True)
                same = (own for own in known if own.error is None and abs(own.value - self.point.value) < SAME)
                if ending := (converged and next(same, None)) or self._conclude(theta, converged):
                    return ending
        except NoEstimateError as error:
            return Ending(self.point.value, self.point.theta, self._scale, error=error)

    def _save(self, ended: bool = False) -> None:
        if not self.measured:  # the true Hessian is not saved, so a fit resumes from before it
            self.on_save(self, ended)

    @property
    def _scale(self) -> Floats:
        """Return the scale at the current point, kept above 0 for parameters that have lost their effect."""
        if not isinstance(point := self.point, QuasiNewtonPoint):
            return self.task.likelihood.scale
        floor = 1e-3 / (1 + np.abs(point.theta))
        return np.where(point.scale > 0, np.maximum(point.scale, floor), self.task.likelihood.scale)

    @property
    def _guide(self) -> Floats:
        return positive(self.point.hessian, np.diag(self._scale**2), 1e-2)

    @property
    def _is_rough(self) -> bool:
        """Tell whether this climb may stop early, and leave the rest to the true Hessian."""
        return self.task.costly and isinstance(self.point, QuasiNewtonPoint) and not (self.point.exact or self.measured)

    @property
    def _is_at_edge(self) -> bool:
        """Tell whether the search has stopped against the edge of the domain."""
        return isinstance(self.point, QuasiNewtonPoint) and bool(self.point.reach.any()) and self.point.radius == 0

    def _search(self, stage: int, centre: Floats) -> NewtonSearch:
        whole, penalty = self.task.likelihood, WARM_UP_PENALTY * (stage < self.last)
        if not self.concave:
            return search_for(self.task.stages[stage], self.task.bounds, centre, penalty)
        lower, upper = self.task.bounds  # a subsample may lack a rare feature, so all stages use the whole one's sizes
        return NewtonSearch(self.task.stages[stage], whole.metric, lower, upper, centre, penalty * whole.scale**2)

    def _climb(self) -> tuple[Floats, bool]:
        task, label, near = self.task, self.task.label(self.number, self.stage), count(1)

        def on_step(point: Point) -> None:
            describe(f"{label}, step {point.steps}: log-likelihood {point.value:,.2f}")
            facts = point.steps, point.value, point.decrement, point.radius
            log.debug("%s, step %d: %.6f, decrement %.3g, radius %.3g", label, *facts)
            self.point = point
            self._save()
            if self.concave and self.stage == self.last and 1e-4 < point.decrement < NEAR and not next(near) % _SLOW:
                unbounded = never_chosen(task.likelihood, point, task.bounds)
                self._refuse(unbounded.any() & (point.gradient == 0) & (point.hessian.diagonal() == 0), unbounded)

        # A subsample's maximum is itself off by a decrement of about the number of parameters.
        final = _ROUGH_TOLERANCE if self._is_rough else task.tolerance
        tolerance = final if self.stage == self.last else len(self.gentle) / 2
        self.point, theta, converged = self.search.climb(self.point, tolerance, task.most_steps, on_step)
        return theta, converged

    def _move(self, stage: int, theta: Floats, afresh: bool = False) -> None:
        """Begin a new climb at `theta`. Unless `afresh`, it keeps what was learnt of the Hessian."""
        describe(self.task.label(self.number, stage))
        radius, earlier = (1.0, None) if afresh else (max(self.point.radius, 1.0), self.point)
        search = self._search(stage, theta)
        try:
            point = search.begin(theta, radius, earlier)
        except RangeError:  # the last step was not tried, and a larger sample may have a smaller domain
            theta = self.point.theta
            if value_at(search.likelihood, theta) == -np.inf:
                theta = best_start(self.task.likelihood, search.likelihood, self.task.parameters)
            search = self._search(stage, theta)
            point = search.begin(theta, radius)
        self.spent, self.stage, self.search, self.point, self.measured = self.evaluations, stage, search, point, None
        self._save()

    def _after_warm_up(self, theta: Floats) -> None:
        """Go on to the next sample. First look for a saddle on the smallest, where the true Hessian is cheap."""
        point, likelihood, bounds = self.point, self.search.likelihood, self.task.bounds
        if not self.concave and value_at(likelihood, theta) < point.value - 1:
            theta = point.theta
        if isinstance(point, QuasiNewtonPoint) and not (self.stage or self.number):
            guide, most = self._guide, 0.05 * (1 + np.abs(point.theta))
            with suppress(RangeError):  # at the very edge of the domain
                information = likelihood.information(point.theta, guide, False)
                around = Surroundings(likelihood, point.theta, information, self._scale, bounds)
                if self.restarts < 3 and around.leave_saddle() and around.gain > 0.25:
                    self.restarts += 1
                    self._move(0, around.higher(), afresh=True)
                    return
                theta = around.best if around.has_higher else theta
                if not point.exact:
                    self.point = replace(point, hessian=positive(information.hessian, guide, 1 / 3))
            # A saddle of the whole sample may be none here. A tenth of a standard error breaks its symmetry.
            sizes = np.random.default_rng(0).uniform(0.05, 0.15, len(theta))
            nudge = np.linalg.solve(np.linalg.cholesky(guide + point.metric).T, sizes).clip(-most, most)
            if value_at(likelihood, nudged := np.clip(theta + nudge, *bounds)) > point.value - len(theta):
                theta = nudged
        self._move(self.stage + 1, theta)

    def _conclude(self, stepped: Floats, converged: bool) -> Ending | None:
        """Test the end of a climb on all observations. Return the maximum, or None after setting up another climb."""
        point, task, scale, rough = self.point, self.task, self._scale, self._is_rough
        # A search that is stuck, or has all but stopped rising, may be on a plateau or a ridge. The tests will tell.
        rising = point.decrement > 0.1 and point.steps >= task.most_steps
        if (not converged and (rising or self._is_at_edge)) or self.restarts > _MOST_RESTARTS:
            raise self._unconverged(self._is_at_edge)
        if isinstance(point, QuasiNewtonPoint):
            theta, information = self._measure(stepped if converged else point.theta)
            latest = evaluate(task.likelihood, theta, True) if point.ridge and not rough else None
        else:
            theta, latest = stepped, self.search.latest or evaluate(task.likelihood, point.theta, True)
            assert latest.hessian is not None
            information = task.likelihood.information(
                theta, latest.hessian + np.diag(1e-6 * scale**2), task.exact_hessian
            )
        around = Surroundings(task.likelihood, theta, information, scale, task.bounds)
        if not around.leave_saddle():
            if rough and converged:
                self._polish(information)
                return None
            diagnosis = self._diagnose(around)
        if around.has_higher:
            self.restarts += 1
            self._move(self.last, around.higher(), afresh=True)
            return None
        if diagnosis.at_edge:
            raise NoEstimateError("not converged", task.names(list(diagnosis.at_edge)), _AT_EDGE)
        if self._moved_to_bound(theta, diagnosis):
            return None
        if latest and latest.ridge:
            raise NoEstimateError("not identified", task.names(list(latest.ridge)), latest.ridge_reason)
        if not converged:
            raise self._unconverged()
        if self._falls_short(theta, information):
            self._polish(information)
            return None
        decrement = float(abs(point.gradient @ (stepped - point.theta)))
        return Ending(float(information.log_likelihood), theta, scale, information, decrement)

    def _measure(self, theta: Floats) -> tuple[Floats, Information]:
        """Measure the true Hessian at `theta` or at the last point, unless that has been done very near."""
        point, task = self.point, self.task
        if self.measured:
            where, known = self.measured
            move = theta - where
            short = (np.abs(move) < 0.05 * (1 + np.abs(where))).all()
            if short and abs(move @ known.hessian @ move) < min(_REMEASURE, 1e3 * task.tolerance):
                return point.theta, replace(known, log_likelihood=point.value)
        # The last step was not tried. It may have left the domain, or gone far along a direction that seemed flat.
        for where in (theta, point.theta):
            with suppress(RangeError):
                information = task.likelihood.information(where, self._guide, task.exact_hessian)
                if information.log_likelihood >= point.value - SAME and np.isfinite(information.hessian).all():
                    self.measured = where, information
                    return self.measured
        raise self._unconverged(at_edge=True)

    def _falls_short(self, theta: Floats, information: Information) -> bool:
        """Tell whether the true Hessian puts the maximum well beyond where the search's own estimate of it does."""
        if not isinstance(point := self.point, QuasiNewtonPoint):
            return False
        quadratic = Quadratic(point.gradient, information.hessian, point.metric, *(self.task.bounds - point.theta))
        return 2 * (quadratic.gain(quadratic.newton) - quadratic.gain(theta - point.theta)) > 10 * self.task.tolerance

    def _polish(self, information: Information) -> None:
        """Set up a climb with the true Hessian in place of the search's own."""
        self.point = replace(self.point, hessian=information.hessian, hessian_age=0, radius=max(self.point.radius, 1.0))
        self.restarts += 1

    def _diagnose(self, around: Surroundings) -> Diagnosis:
        at_bound, facts = self.task.at_bound(around.theta), (self.task.likelihood, around.theta, around.information)
        # A ridge may run from a bound, unless the likelihood presses against it.
        pressed = self.search.pressed(self.point) & (np.abs(self.point.gradient) > 1e-6 * around.scale)
        loose = ~pressed & ~(at_bound & self.gentle)
        if not self.concave:
            return around.diagnose(loose)
        diagnosis = diagnose(*facts, ~at_bound)
        if at_bound.any() and not diagnosis.flat.any():
            return replace(diagnosis, flat=diagnose(*facts, loose).flat)
        return diagnosis

    def _moved_to_bound(self, theta: Floats, diagnosis: Diagnosis) -> bool:
        """Move to a bound that the likelihood rises to too gently for the search. Any other fault is raised."""
        bounds, unbounded = self.task.bounds, np.zeros(len(theta), bool)
        for direction in diagnosis.rising:
            moving, ends = involved(direction * self._scale), np.where(direction > 0, bounds[1], bounds[0])
            room = (ends - theta)[moving] / direction[moving]
            if np.isfinite(room.min()) and not diagnosis.flat.any() and not self.gentle[moving].all():
                stopper = np.flatnonzero(moving)[room.argmin()]
                theta = np.clip(theta + room.min() * direction * moving, *bounds)
                theta[stopper], self.gentle[stopper] = ends[stopper], True
                self.restarts += not self.concave
                self._move(self.last, theta)
                return True
            unbounded |= moving & (self.concave or not np.isfinite(room.min()))
        self._refuse(diagnosis.flat, unbounded)
        return False

    def _refuse(self, flat: Bools, unbounded: Bools) -> None:
        names = self.task.names
        if flat.any():
            also = f" Also, there is no finite maximum in {', '.join(names(unbounded))}." * bool(unbounded.any())
            detail = "These can change together, or change nothing, with the likelihood the same. Fix or remove one."
            raise NoEstimateError("not identified", names(flat), detail + also)
        if unbounded.any():
            raise NoEstimateError(
                "no finite maximum",
                names(unbounded),
                "The likelihood keeps rising as these grow without end, as for a choice that nobody in the data "
                "makes, or that everybody does. Remove that choice, or fix or bound these.",
            )

    def _unconverged(self, at_edge: bool = False) -> NoEstimateError:
        point = self.point
        sizes = np.sqrt(self.task.likelihood.metric.diagonal()) if self.concave else self._scale
        slopes = np.abs(point.gradient) / sizes * ~self.search.pressed(point)
        blamed = slopes >= 0.1 * slopes.max()
        detail = f"After {point.steps} steps the log-likelihood, {point.value:,.4f}, still rises with these."
        if at_edge and isinstance(point, QuasiNewtonPoint):
            blamed = point.reach != 0 if point.reach.any() else blamed
            detail = _AT_EDGE
        return NoEstimateError("not converged", self.task.names(blamed), detail)
