"""These are the functions behind `logsum score` and `simulate`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Unpack

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, check_seed, running
from logsum.core.errors import InputError

if TYPE_CHECKING:
    from logsum.api.results import Score, Simulation


@documented
def score(
    model: AnyModel, *, params: ParamsInput = None, out: Folder | None = None, **options: Unpack[Options]
) -> Score:
    """Compute the exact log-likelihood, its gradient, and each person's logsum.

    Parameters
    ----------
    {model}
    {params}
    {out}
    {options}

    Returns
    -------
    Score

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> true, other = logsum.score(model), logsum.score(model, params={"delta": 0.01})
    >>> true.log_likelihood > other.log_likelihood
    True
    """
    with running("score", model, params, out, ["score.json", "persons.csv", "infeasible.csv"], options) as command:
        import pandas as pd

        from logsum.api.results import Score

        observed, parameters = command.observed(), command.spec.parameters
        command.stop_if_infeasible(observed, "`logsum check`")
        scores, ids = observed.score(parameters.theta), observed.person_ids[~observed.causes.infeasible]
        columns = {"person": ids, "logsum": scores.logsums, "log_likelihood": scores.log_likelihoods}
        result = Score(
            log_likelihood=scores.log_likelihood,
            gradient=pd.Series(scores.gradient, parameters.names, name="gradient"),
            persons=pd.DataFrame(columns | {f"class_{name}": own for name, own in scores.classes.items()}),
            integration=scores.integration,
            **command.facts(observed),
        )
    if out is not None:
        result.save(out)
    return result


@documented
def simulate(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    seed: int = 0,
    parquet: bool = False,
    **options: Unpack[Options],
) -> Simulation:
    """Draw one day, or one path, for each person from the model's exact probabilities.

    Parameters
    ----------
    {model}
    {params}
    {out}
    seed : int, default 0
        A person's day depends on the seed, their id and the model alone. With fitted values, it also depends on the
        other persons, who share their landmarks.
    parquet : bool, default False
        Whether to write the table as Parquet, not CSV. That needs the extra `parquet`.
    {options}

    Returns
    -------
    Simulation

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> trips = logsum.simulate(model, seed=1).trips
    >>> logsum.check(model, trips=trips).dropped
    0
    """
    check_seed(seed)
    if parquet and not find_spec("pyarrow"):
        raise InputError('parquet: that needs an extra: pip install ".[parquet]".')
    with running("simulate", model, params, out, [], options, seed=seed) as command:
        from logsum.api.results import Simulation

        people = command.population()
        command.stop_if_infeasible(people)
        table = people.simulate(command.spec.parameters.theta, seed)
        result = Simulation(
            drawn=table,
            parquet=parquet,
            table_name=people.table_name,
            persons=people.causes.kept,
            **command.facts(people),
        )
    if out is not None:
        result.save(out)
    return result
