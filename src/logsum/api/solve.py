"""This module holds the functions that only table models have: `solve`, and `turns` for route choice."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, running
from logsum.core.errors import InputError
from logsum.core.mixture import stand_in
from logsum.markov.spec import MarkovSpec

if TYPE_CHECKING:
    import pandas as pd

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
        spec, theta, inputs = command.spec, command.spec.parameters.theta, command.model._inputs
        if spec.mixture:
            from logsum.mixture.solve import mixed_answers

            question = Question(stand_in(spec), inputs, people and cast("Any", people).base, named)
        else:
            question = Question(spec, inputs, people, named)
        along = question.state_column(against)
        result = SolvedModel(
            **(mixed_answers(question, people, theta) if spec.mixture else question.answer(theta))._asdict(),
            along=along,
            observed=question.observed_counts(),
            **command.facts(people) if people else facts | {"model_files": command.files},
        )
    if out is not None:
        result.save(out)
    return result


def turns(links: Any, nodes: Any = None, *, zones: Any = (), degrees: bool = False) -> dict[str, pd.DataFrame]:
    """Make the tables of a route choice model from a road network. A state is the link just travelled.

    Parameters
    ----------
    links : DataFrame or path
        In the GMNS layout, with `link_id`, `from_node_id` and `to_node_id`; a link whose `directed` is false also runs
        the other way, as "ID back". Or in OSMnx's, with `u`, `v` and perhaps `key`; its id is then "U-V-KEY".
    nodes : DataFrame or path, optional
        With `node_id`, `x_coord` and `y_coord`, or with `osmid`, `x` and `y`. Without it there are no angles.
    zones : list of node ids, optional
        Where routes may start and stop. Each gives a state "from ID" to start in, and an end "to ID" to have as a goal.
    degrees : bool
        Whether x and y are longitude and latitude, and not a plane's.

    Returns
    -------
    dict
        `choices` has a row for each turn: `state`, `action`, `next`, the columns of the link turned onto, `link` (1,
        but 0 for stopping) and `u_turn`. With nodes it also has the `angle` in degrees anticlockwise, and `left` and
        `right` for turns of 40 to 177 degrees. `states` has each link's own columns, and `end`.

    Examples
    --------
    >>> links = pd.DataFrame({"link_id": [1, 2], "from_node_id": [7, 8], "to_node_id": [8, 9], "length": [0.4, 0.9]})
    >>> logsum.turns(links, zones=[7, 9])["choices"]
        state action  next  link  u_turn  length
    0       1      2     2     1       0     0.9
    1  from 7      1     1     1       0     0.4
    2       2   stop  to 9     0       0     0.0
    """
    import pandas as pd

    from logsum.markov.turns import make_turns

    return make_turns(links, nodes, list(zones) if pd.api.types.is_list_like(zones) else [zones], degrees)
