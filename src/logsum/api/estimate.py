"""This is the function behind `logsum estimate`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, as_list, check_seed, resumed_as_before, running
from logsum.api.values import fitted_run
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, suggestion
from logsum.core.mixture import refuse_sampling

if TYPE_CHECKING:
    from logsum.api.estimate_result import Estimate
    from logsum.core.likelihood import Likelihood
    from logsum.core.parameters import Parameters
    from logsum.estimation.fit import Fit

_FILES = ["results.json", "infeasible.csv", "parameters.csv", "fit.csv", "tables.tex", "report.html"]


@documented
def estimate(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    method: Literal["exact", "sa", "rl"] = "exact",
    draws: int = 50,
    temperature: float = 1.0,
    proposal: Literal["adaptive", "fixed", "fitted"] = "adaptive",
    floor: float | None = None,
    seed: int = 0,
    hessian: Literal["auto", "exact"] = "auto",
    max_steps: int = 200,
    starts: int | None = None,
    profile: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> Estimate:
    """Find maximum-likelihood estimates and their standard errors.

    Parameters
    ----------
    {model}
    params : Estimate, path, dict or Series, optional
        The start values, by default the model file's. An Estimate, a results.json or its folder supplies whichever of
        its estimates fit a free parameter. A dict, a Series or a JSON object sets any parameter, a fixed one too.
    {out}
        With one, an interrupted fit resumes from a checkpoint there.
    method : {"exact", "sa", "rl"}, default "exact"
        "exact" maximises the likelihood itself. "sa" (sampling of alternatives) and "rl" (recursive logit with sampled
        logsums) use drawn plans instead, for models too large for that.
    draws : int, default 50
        For "sa" and "rl", the plans drawn for each person.
    temperature : float, default 1
        Above 1, plans are drawn more evenly than the model would choose them.
    proposal : {"adaptive", "fixed", "fitted"}, default "adaptive"
        Where plans are drawn from: the model at the latest estimates, the model at the start values, or fitted values,
        which need no exact sweep.
    floor : float, optional
        For the fitted proposal, the number of exploring decisions expected in a plan. The default is 0.05.
    seed : int, default 0
        The seed of the draws.
    hessian : {"auto", "exact"}, default "auto"
        "auto" takes standard errors from drawn plans, to within 2%, where exact ones would be slow.
    max_steps : int, default 200
        The number of Newton steps after which the search gives up.
    starts : int, optional
        How many starts the exact method tries: the start values, then random ones that are the same on every run. The
        highest maximum is the estimate. The default is 1, or 3 to 5 with classes or random terms.
    profile : str or list of str, optional
        The parameters to find a profile log-likelihood and its interval for.
    {options}

    Returns
    -------
    Estimate

    Raises
    ------
    InputError
        For bad input. It is an InfeasibleError if the model cannot have produced some diaries.
    NoEstimateError
        Where there is no estimate, as when a parameter is not identified. It names the reason and the parameters.

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> fit = logsum.estimate(model)
    >>> fit.converged, round(float(fit.parameters.at["delta", "value"]), 2)
    (True, 0.03)
    """
    asked = {name: value for name, value in locals().items() if name not in ("model", "options")} | options
    choices = {
        "method": ["exact", "sa", "rl"],
        "proposal": ["adaptive", "fixed", "fitted"],
        "hessian": ["auto", "exact"],
    }
    for (name, known), value in zip(choices.items(), (method, proposal, hessian), strict=True):
        if value not in known:
            raise InputError(f'there is no {name} "{value}".{suggestion(value, known)}')
    check_seed(seed)
    if starts is not None:
        whole_number("starts", starts)
        if starts > 1 and method != "exact":
            raise InputError(f"starts: {method} has one start. Use --method exact.")
    if not (isinstance(draws, Integral) and draws >= 1 and 0 < temperature < math.inf):
        raise InputError(f"draws must be 1 or more and the temperature above 0, not {draws} and {temperature}.")
    file = "checkpoint.json" if method == "exact" else "sampling-checkpoint.json"
    checkpoint = None if out is None else Path(out) / file
    resumes = method == "exact" or proposal != "fixed"
    if (
        checkpoint
        and resumes
        and (done := resumed_as_before(model, checkpoint, lambda older: estimate(older, **asked)))
    ):
        return done
    if (fitted := options.get("values") == "fitted") and method != "exact":
        raise InputError(f"values: {method} samples plans, and has fitted values of its own: --proposal fitted.")
    landmarks = None if fitted else options.pop("landmarks", None)  # then they are the fitted proposal's
    with running("estimate", model, params, out, _FILES, options, start_values=True, seed=seed) as command:
        if method != "exact":
            refuse_sampling(command.spec, f"the method {method}")
        for name in as_list(profile):
            if name not in (free := command.spec.parameters.names):
                raise InputError(f'profile: the model has no free parameter "{name}".{suggestion(name, free)}')
            if method != "exact":
                raise InputError(f"profile: {method} does not maximise the likelihood. Use --method exact.")
        from logsum.api.estimate_result import Estimate
        from logsum.estimation.fit import maximise
        from logsum.estimation.newton import value_at
        from logsum.estimation.sampled import SampledFitting, Sampling
        from logsum.policy.diagnostics import at_zero, kept_and_dropped, null_values, profiles

        how = Sampling(method, int(draws), float(temperature), proposal, int(seed), floor=floor, landmarks=landmarks)
        observed, parameters = command.observed(), command.spec.parameters
        command.stop_if_infeasible(observed, "`logsum check`")

        def search(
            likelihood: Likelihood, start: Parameters, saved: Path | None
        ) -> tuple[Fit, Likelihood, dict[str, Any]]:
            if command.spec.mixture:
                from logsum.api.estimate_classes import fit_classes

                return fit_classes(observed, likelihood, start, hessian == "exact", max_steps, saved, starts)
            return maximise(likelihood, start, hessian == "exact", max_steps, saved, starts), likelihood, {}

        sampling = None
        if method != "exact":
            likelihood, mixed = observed.likelihood(), dict[str, Any]()
            fit, sampling = SampledFitting(likelihood, observed.sampler(), parameters, max_steps).run(how, checkpoint)
            log_likelihood = math.nan if proposal == "fitted" else value_at(likelihood, fit.theta)
        else:
            if run := fitted_run():
                from logsum.api.estimate_fitted import fit_at_landmarks

                fit, likelihood, mixed = fit_at_landmarks(run, observed, parameters, search, checkpoint)
            else:
                fit, likelihood, mixed = search(observed.likelihood(), parameters, checkpoint)
            log_likelihood = fit.information.log_likelihood
        result = Estimate.of(
            fit,
            parameters,
            robust=observed.leads_with_robust or method != "exact",
            scales=command.spec.scales(),
            log_likelihood=log_likelihood,
            method=method,
            sampling=sampling,
            persons=observed.causes.kept,
            observations=observed.count,
            setting=command.spec.describe(),
            log_likelihood_at_zero=math.nan
            if math.isnan(log_likelihood)
            else at_zero(observed, null_values(parameters, command.spec.scales())),
            **profiles(likelihood, parameters, fit, as_list(profile), observed.leads_with_robust),
            kept_and_dropped=kept_and_dropped(observed),
            identity=observed.identity(),
            **mixed,
            reader=command.spec.reader,
            **command.facts(observed),
        )
    if checkpoint is not None:
        result.save(checkpoint.parent)
        checkpoint.unlink(missing_ok=True)
    return result
