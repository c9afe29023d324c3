"""The functions behind `check`, `score` and `simulate`.

`model` is a model file, its folder, or the file's content as a dict. `params` replaces its parameter values: a dict,
a Series, an Estimate, or a JSON file. With `out`, the command's files are written in that folder.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, check_seed, running

if TYPE_CHECKING:
    from logsum.api.results import Check, Score, Simulation


def check(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    strict: bool = False,
    **options: Unpack[Options],
) -> Check:
    """Check a model and its data, and match each diary to the plan that will be scored.

    Infeasible days are part of the result. With `strict` they raise as in `estimate`, once `out` is written.
    """
    with running("check", model, params, out, ["plans.csv", "infeasible.csv"], options) as command:
        from logsum.api.results import Check
        from logsum.run.speed import slowness

        observed = command.observed()
        if forecast := observed.forecast() if observed.causes.kept else None:
            forecast = forecast._replace(seconds=forecast.seconds * slowness())
        result = Check(
            plans=observed.plans(), persons=observed.causes.kept, forecast=forecast, **command.facts(observed)
        )
    if out is not None:
        result.save(out)
    if strict:
        command.stop_if_infeasible(observed, out and Path(out) / "infeasible.csv")
    return result


def score(
    model: AnyModel, *, params: ParamsInput = None, out: Folder | None = None, **options: Unpack[Options]
) -> Score:
    """The exact log-likelihood, its gradient, and each person's logsum."""
    with running("score", model, params, out, ["score.json", "persons.csv", "infeasible.csv"], options) as command:
        import pandas as pd

        from logsum.api.results import Score

        observed, parameters = command.observed(), command.spec.parameters
        command.stop_if_infeasible(observed, "`logsum check`")
        scores, ids = observed.score(parameters.theta), observed.person_ids[~observed.causes.infeasible]
        result = Score(
            log_likelihood=scores.log_likelihood,
            gradient=pd.Series(scores.gradient, parameters.names, name="gradient"),
            persons=pd.DataFrame({"person": ids, "logsum": scores.logsums, "log_likelihood": scores.log_likelihoods}),
            **command.facts(observed),
        )
    if out is not None:
        result.save(out)
    return result


def simulate(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Simulation:
    """Draw one day or path for each person, exactly. It depends on the seed, the person's id and the model alone."""
    check_seed(seed)
    with running("simulate", model, params, out, [], options) as command:
        from logsum.api.results import Simulation

        people = command.population()
        command.stop_if_infeasible(people)
        table = people.simulate(command.spec.parameters.theta, seed)
        result = Simulation(
            table=table, table_name=people.table_name, persons=people.causes.kept, **command.facts(people)
        )
    if out is not None:
        result.save(out)
    return result
