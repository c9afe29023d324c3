"""The functions behind the commands.

`model` is a model file, its folder, or the file's content as a dict. `params` replaces its parameter values: a dict,
a Series, an Estimate, or a JSON file. With `out`, the command's files are written in that folder.
"""

from __future__ import annotations

from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from logsum.api.loading import ModelInput, ParamsInput
from logsum.api.running import Folder, Options, running
from logsum.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from logsum.api.estimate_result import Estimate
    from logsum.api.results import Check, Score, Simulation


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

        observed = run.observed()
        result = Check(plans=observed.plans(), persons=observed.causes.kept, **run.facts(observed))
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
    method: Literal["exact"] = "exact",
    hessian: Literal["auto", "exact"] = "auto",
    max_steps: int = 200,
    **options: Unpack[Options],
) -> Estimate:
    """Maximum-likelihood estimates, starting from the model's values. Raises NoEstimateError where there are none.

    With `out`, an interrupted fit resumes from a checkpoint there. `hessian="exact"` insists on exact standard
    errors, where they would otherwise come from drawn plans to save time.
    """
    for name, value, known in (("method", method, ["exact"]), ("hessian", hessian, ["auto", "exact"])):
        if value not in known:
            raise InputError(f'there is no {name} "{value}".{suggestion(value, known)}')
    with running("estimate", model, params, out, ["results.json", "infeasible.csv"], options) as run:
        from logsum.api.estimate_result import Estimate
        from logsum.estimation.fit import maximise

        observed = run.observed()
        run.stop_if_infeasible(observed, "`logsum check`")
        checkpoint = None if out is None else Path(out) / "checkpoint.json"
        result = Estimate.of(
            maximise(observed.likelihood(), run.spec.parameters, hessian == "exact", max_steps, checkpoint),
            run.spec.parameters,
            robust=observed.leads_with_robust,
            persons=observed.causes.kept,
            observations=observed.count,
            setting=run.spec.describe(),
            **run.facts(observed),
        )
    if checkpoint is not None:
        result.save(checkpoint.parent)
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
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"the seed must be a whole number from 0 to 2**64 - 1, not {seed}.")
    with running("simulate", model, params, out, [], options) as run:
        from logsum.api.results import Simulation

        people = run.population()
        run.stop_if_infeasible(people)
        table = people.simulate(run.spec.parameters.theta, seed)
        result = Simulation(table=table, table_name=people.table_name, persons=people.causes.kept, **run.facts(people))
    if out is not None:
        result.save(out)
    return result
