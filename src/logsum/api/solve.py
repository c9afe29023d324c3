"""The function behind `logsum solve`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, running
from logsum.core.errors import InputError
from logsum.markov.spec import MarkovSpec

if TYPE_CHECKING:
    from logsum.api.solve_result import SolvedModel
    from logsum.markov.population import Starters

_FILES = ["values.csv", "policy.csv", "flows.csv", "stationary.csv", "infeasible.csv", "report.html"]


def solve(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    goals: Any = (),
    against: str | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> SolvedModel:
    """Solve a table model for its values, its policy, its flows and its stationary distribution.

    Parameters
    ----------
    model : path, dict or Model
        A table model. It needs no observations; with them there are flows too.
    params : dict, Series, Estimate or path, optional
        These replace the model file's parameter values.
    goals : id or list of ids, optional
        States to solve for as goals, beside those of the observations.
    against : str, optional
        The numeric column of `states` that the report plots the policy and the value against. The default is the
        first one, or else the states' ids if they are numbers.
    out : path, optional
        The folder to write the tables and report.html in.
    **options
        Tables in place of the model's files, and `threads`.

    Returns
    -------
    SolvedModel

    Examples
    --------
    >>> solved = logsum.solve(logsum.example("bus", "buses"))
    >>> replace = solved.policy.query("action == 'replace'").merge(solved.stationary, on="state")
    >>> print(f"{12 * replace['probability_x'] @ replace['probability_y']:.2f} engines a bus and year")
    0.13 engines a bus and year
    """
    with running("solve", model, params, out, _FILES, options) as command:
        if not isinstance(command.spec, MarkovSpec):
            raise InputError("solve is for table models. For a day plan, `score` gives logsums and `export omx` trips.")
        import pandas as pd

        from logsum.api.solve_result import SolvedModel
        from logsum.markov.answers import Question

        facts = {"infeasible": pd.DataFrame(columns=["person", "cause", "kind"]), "unit": "persons"}
        people = cast("Starters", command.population()) if command.model._has("observations") else None
        if people:
            command.stop_if_infeasible(people)
        named = list(goals) if pd.api.types.is_list_like(goals) else [goals]
        question = Question(command.spec, command.model._inputs, people, named)
        along = question.state_column(against)
        result = SolvedModel(
            **question.answer(command.spec.parameters.theta)._asdict(),
            along=along,
            observed=question.observed_counts(),
            **command.facts(people) if people else facts | {"model_files": command.files},
        )
    if out is not None:
        result.save(out)
    return result
