"""Maximum likelihood from any start: warm up on subsamples, climb, then measure and test the maximum."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import InputError, NoEstimateError
from logsum.core.likelihood import Evaluation, Information, Likelihood
from logsum.core.parameters import Parameters
from logsum.estimation.diagnosis import diagnose, involved_in, value_at
from logsum.estimation.newton import Point, Search
from logsum.run.checkpoint import Checkpoint
from logsum.run.progress import describe, log

_FIRST_RADIUS = 4.0
_WARM_UP_PENALTY = 0.05  # per squared unit of utility: a subsample often has no finite maximum of its own
_CHEAP_SECONDS = 0.5  # a gradient this quick is worth repeating until rounding is all that is left
_SAVE_EVERY = 0.25  # seconds


@dataclass(frozen=True)
class Fit:
    theta: Floats
    at_bound: Bools
    information: Information
    covariances: dict[str, Floats]  # "hessian", "bhhh" and "robust"; NaN where there is none
    evaluations: int
    decrement: float


def maximise(
    likelihood: Likelihood,
    parameters: Parameters,
    exact_hessian: bool = False,
    most_steps: int = 200,
    checkpoint: Path | None = None,
) -> Fit:
    """Raises NoEstimateError unless it ends at a strict, finite maximum. The caller removes the checkpoint."""
    if not parameters.free:
        raise InputError("the model has no free parameter to estimate.")
    return _Fitting(likelihood, parameters, most_steps, checkpoint).run(exact_hessian)


def best_start(likelihood: Likelihood, judge: Likelihood, parameters: Parameters) -> Floats:
    starts = likelihood.starts(np.clip(parameters.theta, *parameters.bounds), parameters.bounds)
    if all((start == starts[0]).all() for start in starts):
        return starts[0]
    return max(starts, key=lambda start: value_at(judge, start))


class _Fitting:
    def __init__(self, likelihood: Likelihood, parameters: Parameters, most_steps: int, path: Path | None) -> None:
        self.likelihood, self.names, self.most_steps = likelihood, np.array(parameters.names, object), most_steps
        self.lower, self.upper = parameters.bounds
        self.parameters = parameters
        self.stages = [*likelihood.warm_ups(), likelihood]
        self.evaluations, self.saved_at = 0, time.monotonic()
        self.gentle = np.zeros(len(self.names), bool)  # moved to a bound that the likelihood rises to unnoticeably
        self.checkpoint = None
        if path is not None:
            fingerprint = hashlib.sha256(f"{likelihood.fingerprint()}{parameters.free}{len(self.stages)}".encode())
            self.checkpoint = Checkpoint(path, fingerprint.hexdigest())

    def search(self, stage: int, centre: Floats) -> Search:
        penalty = _WARM_UP_PENALTY * self.likelihood.scale**2 * (stage < len(self.stages) - 1)
        return Search(self.stages[stage], self.likelihood.metric, self.lower, self.upper, centre, penalty)

    def run(self, exact_hessian: bool) -> Fit:
        stage, search, point = self.resumed() or self.begun()
        while True:
            point, theta = self.climb(stage, search, point)
            if stage == len(self.stages) - 1:
                outcome = self.conclude(search, point, theta, exact_hessian)
                if isinstance(outcome, Fit):
                    return outcome
                theta = outcome
            self.evaluations += search.evaluations
            stage = min(stage + 1, len(self.stages) - 1)
            search = self.search(stage, theta)
            describe(self.label(stage))
            point = search.begin(theta, max(point.radius, 1.0))
            self.save(stage, search, point)

    def begun(self) -> tuple[int, Search, Point]:
        describe(self.label(0))
        theta = best_start(self.likelihood, self.stages[0], self.parameters)
        search = self.search(0, theta)
        return 0, search, search.begin(theta, _FIRST_RADIUS)

    def resumed(self) -> tuple[int, Search, Point] | None:
        if not self.checkpoint or not (state := self.checkpoint.load()):
            return None
        search = self.search(state["stage"], np.array(state["centre"]))
        search.evaluations = state["evaluations"]
        log.warning("Resuming from the checkpoint %s, after %d evaluations.", self.checkpoint.path, search.evaluations)
        return state["stage"], search, Point.from_json(state["point"])

    def save(self, stage: int, search: Search, point: Point) -> None:
        if self.checkpoint and time.monotonic() - self.saved_at >= _SAVE_EVERY:
            evaluations = self.evaluations + search.evaluations
            state = {"stage": stage, "centre": search.centre.tolist(), "evaluations": evaluations}
            self.checkpoint.save(state | {"point": point.to_json()})
            self.saved_at = time.monotonic()

    def label(self, stage: int) -> str:
        return "all observations" if stage == len(self.stages) - 1 else f"warm-up {stage + 1} of {len(self.stages) - 1}"

    def climb(self, stage: int, search: Search, point: Point) -> tuple[Point, Floats]:
        def on_step(point: Point) -> None:
            describe(f"{self.label(stage)}, step {point.steps}: log-likelihood {point.value:,.2f}")
            log.debug(
                "%s, step %d: %.6f, decrement %.3g, radius %.3g",
                self.label(stage),
                point.steps,
                point.value,
                point.decrement,
                point.radius,
            )
            self.save(stage, search, point)

        final = stage == len(self.stages) - 1
        # A subsample's maximum is itself off by a decrement of about the number of parameters.
        tolerance = len(self.names) / 2 if not final else 1e-5 if self.likelihood.seconds > _CHEAP_SECONDS else 1e-11
        point, theta, converged = search.climb(point, tolerance, self.most_steps, on_step)
        if final and not converged:
            slopes = np.abs(point.gradient) / np.sqrt(self.likelihood.metric.diagonal()) * ~self.held(point)
            raise NoEstimateError(
                "not converged",
                self.names[slopes >= 0.1 * slopes.max()].tolist(),
                f"After {point.steps} steps the log-likelihood, {point.value:,.4f}, still rises with these.",
            )
        return point, theta

    def held(self, point: Point) -> Bools:
        """Parameters that press against a bound."""
        return (point.theta <= self.lower) & (point.gradient < 0) | (point.theta >= self.upper) & (point.gradient > 0)

    def conclude(self, search: Search, point: Point, theta: Floats, exact_hessian: bool) -> Fit | Floats:
        """The fit; or, where the likelihood rises towards a bound too gently for the search, a start at that bound."""
        likelihood = self.likelihood
        latest: Evaluation = search.latest or likelihood.evaluate(point.theta, hessian=True)
        assert latest.hessian is not None
        information = likelihood.information(theta, latest.hessian + np.diag(1e-6 * likelihood.scale**2), exact_hessian)
        at_bound = (theta <= self.lower) | (theta >= self.upper)
        verdict = diagnose(likelihood, theta, information, ~at_bound)
        if at_bound.any() and not verdict.flat.any():
            # A ridge may run from a bound, unless the likelihood presses against it.
            pressed = self.held(point) & (np.abs(point.gradient) > 1e-6 * likelihood.scale)
            verdict.flat[:] = diagnose(likelihood, theta, information, ~pressed & (~at_bound | ~self.gentle)).flat
        unbounded = np.zeros(len(theta), bool)
        for direction in verdict.rising:
            moving = involved_in(likelihood, direction)
            room = (np.where(direction > 0, self.upper, self.lower) - theta)[moving] / direction[moving]
            if np.isfinite(room.min()) and not verdict.flat.any() and not self.gentle[moving].all():
                stopper = np.flatnonzero(moving)[room.argmin()]
                theta = np.clip(theta + room.min() * direction * moving, self.lower, self.upper)
                theta[stopper] = (self.upper if direction[stopper] > 0 else self.lower)[stopper]
                self.gentle[stopper] = True
                return theta
            unbounded |= moving
        self.refuse(verdict.flat, unbounded, latest)
        step = theta - point.theta
        covariances = _covariances(information, at_bound, likelihood.scale)
        return Fit(
            theta,
            at_bound,
            information,
            covariances,
            self.evaluations + search.evaluations,
            float(abs(point.gradient @ step)),
        )

    def refuse(self, flat: Bools, unbounded: Bools, latest: Evaluation) -> None:
        if self.checkpoint and (flat.any() or unbounded.any() or latest.ridge):
            self.checkpoint.remove()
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
        if latest.ridge:
            raise NoEstimateError("not identified", self.names[list(latest.ridge)].tolist(), latest.ridge_reason)


def _covariances(information: Information, at_bound: Bools, scale: Floats) -> dict[str, Floats]:
    def inverse(matrix: Floats) -> Floats:
        """Without the parameters at bounds if they make it singular; NaN where there is no inverse."""
        result = np.full_like(matrix, np.nan)
        for kept in (np.ones_like(at_bound), ~at_bound):
            block, sizes = np.ix_(kept, kept), np.outer(scale[kept], scale[kept])
            if np.linalg.eigvalsh(matrix[block] / sizes).min(initial=1.0) > 1e-8:
                result[block] = np.linalg.inv(matrix[block] / sizes) / sizes
                break
        return result

    def sandwich(bread: Floats, filling: Floats) -> Floats:
        return np.nan_to_num(bread) @ filling @ np.nan_to_num(bread) + 0 * bread

    bread, sampling = inverse(information.hessian), information.sampling
    robust = sandwich(bread, information.clustered)
    if sampling is None:
        return {"hessian": bread, "bhhh": inverse(information.outer), "robust": robust}
    bhhh = sandwich(inverse(information.outer - sampling), information.outer)
    return {"hessian": bread + sandwich(bread, sampling), "bhhh": bhhh, "robust": robust}
