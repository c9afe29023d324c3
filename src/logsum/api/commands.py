"""The functions behind the commands.

`model` is a model file, its folder, or the file's content as a dict. `params` replaces its parameter values: a dict,
a Series, an Estimate, or a JSON file. With `out`, the command's files are written in that folder.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from logsum.api.loading import ModelInput, ParamsInput
from logsum.api.running import Folder, Options, as_list, check_seed, running
from logsum.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from logsum.api.estimate_result import Estimate
    from logsum.api.results import Check, Score, Simulation

_ESTIMATE_FILES = ["results.json", "infeasible.csv", "parameters.csv", "fit.csv", "tables.tex", "report.html"]


def check(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    strict: bool = False,
    **options: Unpack[Options],
) -> Check:
    """Check a model and its data, and match each diary to the plan that will be scored.

    Infeasible days are part of the result. With `strict` they raise as in `estimate`, once `out` is written.
    """
    with running("check", model, params, out, ["plans.csv", "infeasible.csv"], options) as run:
        from logsum.api.results import Check
        from logsum.run.speed import slowness

        observed = run.observed()
        if forecast := observed.forecast() if observed.causes.kept else None:
            forecast = forecast._replace(seconds=forecast.seconds * slowness())
        result = Check(plans=observed.plans(), persons=observed.causes.kept, forecast=forecast, **run.facts(observed))
    if out is not None:
        result.save(out)
    if strict:
        run.stop_if_infeasible(observed, out and Path(out) / "infeasible.csv")
    return result


def score(
    model: ModelInput, *, params: ParamsInput = None, out: Folder | None = None, **options: Unpack[Options]
) -> Score:
    """The exact log-likelihood, its gradient, and each person's logsum."""
    with running("score", model, params, out, ["score.json", "persons.csv", "infeasible.csv"], options) as run:
        import pandas as pd

        from logsum.api.results import Score

        observed, parameters = run.observed(), run.spec.parameters
        run.stop_if_infeasible(observed, "`logsum check`")
        scores, ids = observed.score(parameters.theta), observed.person_ids[~observed.causes.infeasible]
        result = Score(
            log_likelihood=scores.log_likelihood,
            gradient=pd.Series(scores.gradient, parameters.names, name="gradient"),
            persons=pd.DataFrame({"person": ids, "logsum": scores.logsums, "log_likelihood": scores.log_likelihoods}),
            **run.facts(observed),
        )
    if out is not None:
        result.save(out)
    return result


def estimate(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    method: Literal["exact", "sa", "rl"] = "exact",
    draws: int = 50,
    temperature: float = 1.0,
    proposal: Literal["adaptive", "fixed", "fitted"] = "adaptive",
    floor: float | None = None,
    landmarks: int | None = None,
    seed: int = 0,
    hessian: Literal["auto", "exact"] = "auto",
    max_steps: int = 200,
    profile: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> Estimate:
    """Maximum-likelihood estimates, starting from the model's values. Raises NoEstimateError where there are none.

    With `out`, an interrupted fit resumes from a checkpoint there. `hessian="exact"` insists on exact standard
    errors, where they would otherwise come from drawn plans to save time. `draws`, `temperature`, `proposal`,
    `floor`, `landmarks` and `seed` are for the sampled methods, "sa" and "rl".
    `profile` names parameters to find the profile log-likelihood of.
    """
    choices = {
        "method": ["exact", "sa", "rl"],
        "proposal": ["adaptive", "fixed", "fitted"],
        "hessian": ["auto", "exact"],
    }
    for (name, known), value in zip(choices.items(), (method, proposal, hessian), strict=True):
        if value not in known:
            raise InputError(f'there is no {name} "{value}".{suggestion(value, known)}')
    check_seed(seed)
    if not (isinstance(draws, Integral) and draws >= 1 and 0 < temperature < math.inf):
        raise InputError(f"draws must be 1 or more and the temperature above 0, not {draws} and {temperature}.")
    with running("estimate", model, params, out, _ESTIMATE_FILES, options) as run:
        for name in as_list(profile):
            if name not in (free := run.spec.parameters.names):
                raise InputError(f'profile: the model has no free parameter "{name}".{suggestion(name, free)}')
            if method != "exact":
                raise InputError(f"profile: {method} does not maximise the likelihood. Use --method exact.")
        if method != "exact" and getattr(run.spec, "depart_resolution", 0):
            raise InputError(
                f"{method} needs one observed plan for each day, and depart_resolution above 0 stands for many. "
                "Use --method exact, or depart_resolution = 0."
            )
        from logsum.api.estimate_result import Estimate
        from logsum.estimation.diagnosis import value_at
        from logsum.estimation.fit import maximise
        from logsum.estimation.sampled import SampledFitting, Sampling
        from logsum.policy.diagnostics import at_zero, kept_and_dropped, profiles

        how = Sampling(method, int(draws), float(temperature), proposal, int(seed), floor=floor, landmarks=landmarks)
        observed, parameters = run.observed(), run.spec.parameters
        run.stop_if_infeasible(observed, "`logsum check`")
        checkpoint, likelihood = None if out is None else Path(out) / "checkpoint.json", observed.likelihood()
        if method == "exact":
            fit, sampling = maximise(likelihood, parameters, hessian == "exact", max_steps, checkpoint), None
            log_likelihood = fit.information.log_likelihood
        else:
            fitting = SampledFitting(likelihood, observed.sampler(), parameters, max_steps)
            fit, sampling = fitting.run(how)
            log_likelihood = math.nan if proposal == "fitted" else value_at(likelihood, fit.theta)
        result = Estimate.of(
            fit,
            parameters,
            robust=observed.leads_with_robust or method != "exact",
            log_likelihood=log_likelihood,
            method=method,
            sampling=sampling,
            persons=observed.causes.kept,
            observations=observed.count,
            setting=run.spec.describe(),
            log_likelihood_at_zero=math.nan if math.isnan(log_likelihood) else at_zero(observed, parameters),
            **profiles(likelihood, parameters, fit, as_list(profile), observed.leads_with_robust),
            kept_and_dropped=kept_and_dropped(observed),
            identity=observed.identity(),
            reader=run.spec.reader,
            **run.facts(observed),
        )
    if checkpoint is not None:
        result.save(checkpoint.parent)
        if method == "exact":
            checkpoint.unlink(missing_ok=True)
    return result


def simulate(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Simulation:
    """Draw one day or path for each person, exactly. It depends on the seed, the person's id and the model alone."""
    check_seed(seed)
    with running("simulate", model, params, out, [], options) as run:
        from logsum.api.results import Simulation

        people = run.population()
        run.stop_if_infeasible(people)
        table = people.simulate(run.spec.parameters.theta, seed)
        result = Simulation(table=table, table_name=people.table_name, persons=people.causes.kept, **run.facts(people))
    if out is not None:
        result.save(out)
    return result
