"""A replication simulates at the true values, and then fits by every method. Its number and the seed fix it."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from logsum.core.errors import Faults, NoEstimateError, RangeError
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.problem import Population
from logsum.estimation.fit import Fit, maximise
from logsum.estimation.sampled import SampledFitting, Sampling
from logsum.experiments.design import RL_METHODS, Design
from logsum.experiments.gates import measure_logsums
from logsum.experiments.summary import OF_DRAWS

Row = dict[str, Any]


def replicate(design: Design, people: Population, parameters: Parameters, number: int) -> list[Row]:
    """Return a row for each fit and parameter. A failed fit has its reason, and no values.

    The first replication also has a row for each measurement of a gate on the logsum.
    """
    truth, rows = parameters.theta, []
    if design.start == "zeros":
        parameters = parameters.with_values(dict.fromkeys(parameters.names, 0.0), Faults())

    def seed(*purpose: int) -> int:
        return int(np.random.SeedSequence([design.seed, number, *purpose]).generate_state(1, np.uint64)[0])

    def record(methods: list[str], size: int, draws: int, floor: float | None, fits: Iterator[tuple[Fit, Row]]) -> None:
        """Record each method's fit. It builds on the one before, so it shares that one's time and failure."""
        begun, outcome = time.perf_counter(), "converged"
        for method in methods:
            values, errors = [None] * len(truth), [None] * len(truth)
            drawn: Row = {}
            try:
                if outcome == "converged":
                    fit, drawn = next(fits)
                    variances = fit.covariances["hessian"].diagonal()
                    values, errors = fit.theta.tolist(), [float(v**0.5) if v >= 0 else None for v in variances]  # type: ignore[misc]
            except NoEstimateError as error:
                outcome = error.reason
            except RangeError:
                outcome = "out of range"
            facts = {"replication": number, "method": method, "size": size, "draws": draws, "outcome": outcome}
            facts["seconds"] = time.perf_counter() - begun
            if design.floors:
                facts |= {"floor": floor} | {name: drawn.get(name) for name in OF_DRAWS}
            for name, true, value, std_error in zip(parameters.names, truth.tolist(), values, errors, strict=True):
                rows.append(facts | {"parameter": name, "truth": true, "value": value, "std_error": std_error})

    def exact(likelihood: Likelihood) -> Iterator[tuple[Fit, Row]]:
        yield maximise(likelihood, parameters), {}

    settings = [Sampling("sa", k, design.sa_temperature, design.proposal, seed(1, k)) for k in design.sa_draws]
    settings += [
        Sampling("rl", b, design.temperature, design.proposal, seed(2, b), design.share_draws) for b in design.rl_draws
    ]
    if design.floors:
        settings = [replace(how, floor=f, landmarks=design.landmarks) for how in settings for f in design.floors]
    methods = {"sa": ["sa"], "rl": list(RL_METHODS.values())[: 1 + ("corrected" in design.rl_estimators)]}
    for size in design.sizes:
        likelihood, make_sampler = people.experiment(truth, size, seed(0, size))
        record(["exact"], size, 0, None, exact(likelihood))
        if size == design.size:
            for how in settings:
                fitting = SampledFitting(likelihood, make_sampler(), parameters)
                record(methods[how.method], size, how.draws, how.floor, fitting.fits(how))
            if design.gates and number == 0:
                rows += measure_logsums(design, likelihood, make_sampler(), truth, seed(3))
    return [row for row in rows if row.get("method") != "rl" or "published" in design.rl_estimators]
