"""This module maximises a likelihood from one start or several, with a checkpoint to resume from."""

import hashlib
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, NoEstimateError, RangeError
from logsum.core.likelihood import Information, Likelihood, default_starts
from logsum.core.parameters import Parameters
from logsum.estimation.attempt import SAME, WARM_UP_PENALTY, Attempt, Ending, FitTask
from logsum.estimation.covariance import covariances
from logsum.estimation.newton import value_at
from logsum.estimation.starts import best_start, random_start
from logsum.run.checkpoint import Checkpoint
from logsum.run.progress import describe, log

_CHEAP_SECONDS = 0.5  # a gradient this quick is worth repeating until rounding is all that is left
_SAVE_EVERY = 0.25  # seconds


class Maximum(NamedTuple):
    """This says where one or more of the starts ended."""

    log_likelihood: float
    theta: Floats
    starts: int  # how many ended here
    outcome: str = "maximum"  # or the reason why it is none, as in NoEstimateError


@dataclass(frozen=True)
class Fit:
    """This holds the highest maximum found, with what its standard errors are made of."""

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
    stages, costly = [*likelihood.warm_ups(), likelihood], likelihood.seconds > _CHEAP_SECONDS
    task = FitTask(stages, parameters, starts, most_steps, costly, exact_hessian)
    saved, evaluations = _SavedStarts(task, checkpoint), 0
    endings: list[Ending] = []
    for number in range(starts):
        try:
            start = saved.states.get(number) or _start(task, number, endings)
            attempt = Attempt(task, number, start, partial(saved.update, number))
            if (ending := attempt.run(endings)) not in endings:
                endings.append(ending)
            ending.starts += 1
            evaluations += attempt.evaluations
        except RangeError:  # a random start may have a value on a subsample only
            if not number:
                raise
    endings.sort(key=lambda own: -own.value - SAME * (own.error is None))  # a maximum beats a failure of equal height
    if error := (best := endings[0]).error:
        if saved.checkpoint and error.reason != "not converged":
            saved.checkpoint.remove()
        if local := [own.value for own in endings if own.error is None]:
            also = f" Another start found a local maximum, but lower: {local[0]:,.2f} against {best.value:,.2f}."
            raise NoEstimateError(error.reason, error.parameters, error.detail + also)
        raise error
    assert best.information
    at_bound = task.at_bound(best.theta)
    maxima = tuple(Maximum(e.value, e.theta, e.starts, e.error.reason if e.error else "maximum") for e in endings)
    matrices = covariances(best.information, at_bound, best.scale)
    return Fit(best.theta, at_bound, best.information, matrices, evaluations, best.decrement, maxima)


def rough_maximum(likelihood: Likelihood, parameters: Parameters, most_steps: int = 30) -> Floats:
    """Return a point near the maximum, from the smallest subsample. It need not have converged."""
    task = FitTask([*(likelihood.warm_ups()[:1] or [likelihood]), likelihood], parameters, 1, most_steps, True, False)
    return Attempt(task, 0, _start(task, 0, []), lambda *_: None).warm_up()


def _start(task: FitTask, number: int, endings: list[Ending]) -> Floats:
    """Choose a start. Later ones are drawn by turns around the first one's end and around its beginning."""
    describe(task.label(number, 0))
    theta = best_start(task.likelihood, task.stages[0], task.parameters)
    if not number:
        return theta
    if hasattr(task.likelihood, "other_start"):  # a mixture knows where else to look
        highest = max(endings, key=lambda own: own.value).theta
        if (other := task.likelihood.other_start(number, highest, task.bounds)) is not None:
            return other
    first = endings[0]
    centre = first.theta if number % 2 and first.error is None else theta
    scale = np.maximum(first.scale, 0.1 * task.likelihood.scale)
    return random_start(task.stages[0], centre, scale, task.bounds, number)


def _is_of_rounded_diaries(task: FitTask, state: dict[str, Any]) -> bool:
    """Tell whether release 0.2 or earlier saved this state while it fitted the same rounded diaries.

    Its fingerprint hashed arrays that are no longer made. So the log-likelihood that it saved is computed again.
    """
    earlier = getattr(task.likelihood, "stages_on_nearest_plans", None)
    stages: list[Likelihood] = earlier() if earlier and "restarts" not in state else []
    if not stages or state["stage"] > len(stages) or len(state["centre"]) != len(task.parameters.free):
        return False
    theta, warming = np.array(state["point"]["theta"]), state["stage"] < len(stages)
    penalty = warming * WARM_UP_PENALTY / 2 * np.square(stages[-1].scale * (theta - state["centre"])).sum()
    value = value_at([*stages, task.likelihood][state["stage"]], theta) - penalty
    return bool(np.isclose(value, state["point"]["value"], rtol=1e-10, atol=0))


class _SavedStarts:
    """This keeps the last state of each start. A start that has ended resumes just before its standard errors."""

    def __init__(self, task: FitTask, path: Path | None) -> None:
        self.states: dict[int, dict[str, Any]] = {}
        self.several, self.saved_at, self.checkpoint = task.starts > 1, time.monotonic(), None
        if path is None:
            return
        identity = f"{task.likelihood.fingerprint()}{task.parameters.free}"
        own, unstaged = (hashlib.sha256(f"{identity}{n}".encode()).hexdigest() for n in (len(task.stages), 1))
        self.checkpoint = Checkpoint(path, own, (unstaged,), partial(_is_of_rounded_diaries, task))
        if state := self.checkpoint.load():
            if (stored := self.checkpoint.stored_fingerprint()) not in (own, unstaged):  # its stages were others
                state |= {"centre": state.pop("point")["theta"], "stage": min(state["stage"], len(task.stages) - 1)}
            elif stored != own:  # saved by a search that had no warm-ups
                state["stage"] = len(task.stages) - 1
            self.states = {int(number): own for number, own in state.pop("later_starts", {}).items()} | {0: state}
            done = sum(own["evaluations"] for own in self.states.values())
            log.warning("Resuming from the checkpoint %s, after %d evaluations.", path, done)

    def update(self, number: int, attempt: Attempt, ended: bool) -> None:
        """Write the checkpoint now and then. The state in which a start ended goes into the writes of later ones."""
        if self.checkpoint and ended and self.several:
            self.states[number] = attempt.state()
        elif self.checkpoint and not ended and time.monotonic() - self.saved_at >= _SAVE_EVERY:
            self.states[number] = attempt.state()
            later = {str(other): own for other, own in self.states.items() if other}
            self.checkpoint.save(self.states[0] | {"later_starts": later})
            self.saved_at = time.monotonic()
