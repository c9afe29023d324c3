"""This module runs the sampled estimators, and updates the proposals that they draw from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints, evenly
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, NoEstimateError, RangeError
from logsum.core.identity import digest
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.sampling import FLOOR, LANDMARKS, ExcludedError, Features, Sampler, features_at
from logsum.core.streams import open_stream
from logsum.estimation.drawn import DrawnLikelihood, Unbounded
from logsum.estimation.fit import Fit, maximise
from logsum.estimation.newton import FIRST_RADIUS, value_at
from logsum.estimation.quasi_newton import search_for
from logsum.estimation.sets import AveragedScore
from logsum.estimation.starts import best_start
from logsum.run.checkpoint import Checkpoint
from logsum.run.memory import require_memory
from logsum.run.progress import describe, log

_MOST_ROUNDS = 100
_MOST_HALVINGS = 30
_ROUND_DRAWS = 20  # at least
_FAR_DRAWS, _FAR_PERSONS = 10, 8  # persons for each parameter
_JUDGES = 200  # persons
_ROUND_PENALTY = 0.05  # per squared unit of utility: far from the maximum, draws and diaries do not overlap


@dataclass(frozen=True)
class Sampling:
    """This holds the settings of one sampled fit."""

    method: str  # "sa" or "rl"
    draws: int
    temperature: float = 1.0
    proposal: str = "adaptive"
    seed: int = 0
    shared: bool = False  # persons who face the same choices get the same draws, which spoils the standard errors
    floor: float | None = None  # of the fitted proposal: the decisions in a plan expected to be left to chance
    landmarks: int | None = None  # the zones at which it backs up values

    def __post_init__(self) -> None:
        if self.proposal != "fitted" and (self.floor is not None or self.landmarks is not None):
            option = "floor" if self.floor is not None else "landmarks"
            raise InputError(
                f"--{option} is for --proposal fitted. The {self.proposal} one can draw every feasible plan."
            )
        if self.floor is not None and not (isinstance(self.floor, Real) and 0 <= self.floor < math.inf):
            raise InputError(f"the floor must be a number, 0 or more, not {self.floor}.")
        if self.landmarks is not None:
            whole_number("landmarks", self.landmarks)


class SampledFitting:
    """This fits by `sa` or `rl`. The exact `likelihood` supplies start values and the parameters' units."""

    def __init__(self, likelihood: Likelihood, sampler: Sampler, parameters: Parameters, most_steps: int = 200) -> None:
        self.likelihood, self.sampler, self.parameters, self.most_steps = likelihood, sampler, parameters, most_steps
        self.evaluations = 0

    def run(self, how: Sampling, path: Path | None = None) -> tuple[Fit, dict[str, Any]]:
        """Return the fit, and what is known of its draws. The caller removes the checkpoint at `path`."""
        *_, last = self.fits(how, path)
        return last

    def fits(self, how: Sampling, path: Path | None = None) -> Iterator[tuple[Fit, dict[str, Any]]]:
        """Yield the one fit of `sa`; or of `rl` the published one, and then the one corrected for its Jensen bias."""
        theta, rounds = np.clip(self.parameters.theta, *self.parameters.bounds), 0
        settings: dict[str, Any] = {}
        if how.proposal == "fitted":
            settings = {
                "floor": float(FLOOR if how.floor is None else how.floor),
                "landmarks": int(how.landmarks or LANDMARKS),
            }
            self.sampler = self.sampler.fitted(**settings)
        if how.proposal != "fixed":
            parts = self.parameters.free, how
            checkpoint = None if path is None else Checkpoint(path, digest(self.likelihood.fingerprint(), *parts))
            theta, rounds = self.adapt(theta, how, checkpoint)
        describe(f"{how.method}: drawing and fitting")
        objective = self._objective(theta, how, 0)
        facts: dict[str, Any] = {name: getattr(how, name) for name in ("draws", "temperature", "proposal", "seed")}
        if settings:
            facts |= settings | {"dead_ends": float(objective.dead_ends.mean())}
        facts["rounds"] = rounds
        # The correction leaves the objective not quite concave, so the published one says whether it has a maximum.
        fit = self._maximise(objective, how, final=True)
        facts |= objective.diagnostics(fit.theta)
        yield replace(fit, evaluations=self.evaluations), facts
        if how.method == "rl":
            corrected = self._maximise(objective.without_jensen_bias(fit.theta), how, final=True)
            bias = {
                "objective": fit.information.log_likelihood - corrected.information.log_likelihood,
                "parameters": dict(zip(self.parameters.names, (fit.theta - corrected.theta).tolist(), strict=True)),
                "subtracted": True,
            }
            yield replace(corrected, evaluations=self.evaluations), facts | {"jensen_bias": bias}

    def _confirm(self, fit: Fit, noise: Floats) -> None:
        """Ask the exact likelihood whether it has a maximum, where the draws add more variance than the data.

        Diaries with gaps may leave a ridge on which plans still differ. The draws then make up a slope and a curvature.
        """
        sizes, inside = np.outer(self.likelihood.scale, self.likelihood.scale), ~fit.at_bound
        if np.linalg.eigvalsh(((fit.information.hessian - noise) / sizes)[inside][:, inside]).min(initial=1) > 0:
            return
        try:
            maximise(self.likelihood, self.parameters, most_steps=self.most_steps)
        except NoEstimateError as error:
            if error.reason != "not converged":
                raise

    def _rough_value(self, theta: Floats) -> float:
        """Estimate some persons' log-likelihood from draws alone."""
        sampler, utility = self.sampler, np.append(theta, 1)
        persons = np.unique(evenly(np.arange(len(sampler.weights)), _JUDGES))
        try:
            drawn = sampler.draw(theta, 1.0, _ROUND_DRAWS, 0, persons)
        except (ExcludedError, RangeError):
            return -np.inf
        gains = features_at(drawn.features, theta) @ utility - (features_at(drawn.observed, theta) @ utility)[:, None]
        logsums = np.logaddexp.reduce(gains - drawn.log_q, axis=1) - np.log(_ROUND_DRAWS)
        return -float(sampler.weights[persons] @ np.maximum(logsums, 0))

    def _objective(self, theta: Floats, how: Sampling, stream: int, most_persons: int | None = None) -> DrawnLikelihood:
        sampler, everyone = self.sampler, np.arange(len(self.sampler.weights))
        persons = evenly(everyone, min(most_persons or len(everyone), len(everyone)))
        cells = len(persons) * (len(theta) + 1) * how.draws
        require_memory(32 * cells, f"{how.draws:,} draws a person need", "Ask for fewer.")
        seed = int(open_stream(np.array([stream], np.uint64), np.uint64(how.seed))[0])
        if how.shared:
            _, first, kind = np.unique(sampler.kinds, return_index=True, return_inverse=True)
            common = sampler.draw(theta, how.temperature, how.draws, seed, first)
            own = sampler.draw(theta, how.temperature, 1, seed, persons)
            drawn = own._replace(features=_rows(common.features, kind[persons]), log_q=common.log_q[kind[persons]])
        else:
            drawn = sampler.draw(theta, how.temperature, how.draws, seed, persons)
        if how.method == "rl" and (stuck := int(np.isposinf(drawn.log_q).all(axis=1).sum())):
            detail = f"For {stuck:,} persons every draw is a dead end. Try more --draws, a lower --floor, --method sa."
            raise NoEstimateError("weight collapse", self.parameters.names, detail)
        clusters = None if sampler.clusters is None else sampler.clusters[persons]
        units = self.parameters.bounds, self.likelihood.scale, self.likelihood.metric
        return DrawnLikelihood(drawn, how.method, sampler.weights[persons], clusters, theta, *units)

    def _maximise(self, objective: DrawnLikelihood, how: Sampling, final: bool = False) -> Fit:
        def advice() -> str:
            size = objective.diagnostics(objective.origin)["effective_sample_size"]
            changes = ["more --draws"]
            changes += ["--temperature nearer 1"] * (how.temperature != 1) + ["--proposal adaptive"] * (
                how.proposal == "fixed"
            )
            changes += ["--method sa"] * (how.method == "rl") + ["--method exact"]
            found = f"At the proposal, the effective sample size is {size:.1f} of {how.draws:,} draws."
            return f"{found} Try {', '.join(changes)}."

        target = AveragedScore(objective) if how.method == "sa" and objective.sets else objective
        try:
            fit = maximise(target, self.parameters, most_steps=self.most_steps)
        except Unbounded as error:
            names = np.array(self.parameters.names)[error.loadings >= 0.1 * error.loadings.max()].tolist()
            detail = "The observed plans lie beyond all mixes of the drawn ones, so the objective has no maximum. "
            raise NoEstimateError("weight collapse", names, detail + advice()) from None
        except NoEstimateError as error:
            detail = f"{error.detail} Or the draws may be at fault. {advice()}"
            raise NoEstimateError(error.reason, error.parameters, detail) from None
        self.evaluations += fit.evaluations
        if final and objective.sets and how.proposal != "fitted" and not objective.jackknife:
            self._confirm(fit, target.noise(fit.theta))
        if final and not self.sampler.can_draw(fit.theta) and value_at(self.likelihood, fit.theta) == -np.inf:
            detail = "The model's value does not exist at the maximum on these draws."
            raise NoEstimateError(
                "not converged", self.parameters.names, f"{detail} Try more --draws, or --method exact."
            )
        return fit

    def _start(self, theta: Floats, fitted: bool) -> Floats:
        if not fitted:
            return best_start(self.likelihood, self.likelihood, self.parameters)
        starts = np.unique(self.likelihood.starts(theta, self.parameters.bounds), axis=0)
        return max(starts, key=self._rough_value) if len(starts) > 1 else starts[0]

    def adapt(self, theta: Floats, asked: Sampling, checkpoint: Checkpoint | None = None) -> tuple[Floats, int]:
        """Refit by `sa` and redraw, until an unpenalised maximum lies within its own noise of the proposal.

        The fitted proposal's rounds take few draws for few persons while they still gain much.
        """
        how = Sampling("sa", max(asked.draws, _ROUND_DRAWS), seed=asked.seed)
        few_draws, few_persons = replace(how, draws=_FAR_DRAWS), max(_JUDGES, _FAR_PERSONS * len(theta))
        done, failures, far = 0, 0, asked.proposal == "fitted"
        if state := checkpoint and checkpoint.load():
            theta, (done, failures, far, self.evaluations) = np.array(state["theta"]), state["progress"]
            log.warning("Resuming from the checkpoint, after %d rounds.", done)
        else:
            theta = self._start(theta, far)
        for rounds in range(done + 1, _MOST_ROUNDS + 1):
            if checkpoint:
                checkpoint.save(
                    {"theta": theta.tolist(), "progress": [rounds - 1, failures, bool(far), self.evaluations]}
                )
            describe(f"adapting the proposal, round {rounds}")
            objective = self._objective(theta, few_draws if far else how, rounds, few_persons if far else None)
            search = search_for(objective, self.parameters.bounds, theta, _ROUND_PENALTY)
            start = search.begin(theta, FIRST_RADIUS)
            first_value = start.value
            point, moved, _ = search.climb(start, 0.1, self.most_steps)
            self.evaluations += search.evaluations
            log.debug("round %d gains %.3g", rounds, point.value - first_value)
            if far:
                far = point.value - first_value > max(objective.weights.sum() / 2, 5 * len(theta))
            elif 2 * (point.value - first_value) < len(theta):
                try:
                    fit = self._maximise(objective, how)
                    # Unless the objective is concave, a small gain may only mean that the round began at a saddle.
                    if objective.linear or fit.information.log_likelihood - first_value < 5 + 2 * len(theta):
                        return fit.theta, rounds
                    moved = fit.theta
                except NoEstimateError:
                    if (failures := failures + 1) == 4:
                        raise
            theta = self._within_range(theta, moved)
        raise NoEstimateError(
            "not converged", self.parameters.names, f"The proposal still moves after {_MOST_ROUNDS} rounds."
        )

    def _within_range(self, theta: Floats, moved: Floats) -> Floats:
        """Shorten a move to where the value does not exist, since drawn plans cannot see that edge."""
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            if self.sampler.can_draw(shorter := moved if share == 1 else theta + share * (moved - theta)):
                return shorter
        return theta


def _rows(features: Features, rows: Ints) -> Features:
    return (lambda theta: features(theta)[rows]) if callable(features) else features[rows]
