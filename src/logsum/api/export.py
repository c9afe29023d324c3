"""These are the functions behind `logsum export`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Command, Folder, Options, as_list, check_seed, running
from logsum.core.checks import whole_number
from logsum.core.clock import format_clock
from logsum.core.errors import InputError, suggestion
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied

if TYPE_CHECKING:
    from logsum.api.export_result import Agents, Matrices
    from logsum.dayplan.population import DayPlanPopulation


def _day_plans(command: Command) -> Spec:
    if not isinstance(command.spec, Spec):
        raise InputError("a table model has no trips between zones to export. Use `logsum simulate`.")
    return command.spec


def _population(command: Command, spec: Spec) -> DayPlanPopulation:
    people = cast("DayPlanPopulation", replace(command, spec=spec).population())
    command.stop_if_infeasible(people)
    return people


@documented
def export_omx(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    periods: Mapping[str, str] | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Matrices:
    """Compute the exact expected trips between zones, expanded by the weights, for each mode and period.

    Parameters
    ----------
    {model}
    {params}
    {out}
    periods : dict, optional
        Names with the clock times at which they begin. A trip counts where it departs. By default they are the model's.
    {options}

    Returns
    -------
    Matrices

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> trips = logsum.export_omx(model, periods={"peak": "07:00", "rest": "09:00"})
    >>> trips.matrices["car__peak"].shape
    (6, 6)
    """
    with running("export", model, params, out, ["trips.omx", "infeasible.csv"], options) as command:
        spec = _day_plans(command)
        spec = tallied(spec, periods=periods or {name: format_clock(begins) for name, begins in spec.periods.items()})
        import numpy as np

        from logsum.api.export_result import Matrices
        from logsum.dayplan.demand.travel import by_pair, expect

        people = _population(command, spec)
        kept = np.flatnonzero(~people.causes.infeasible)
        expecting = cast("Any", people).days.expect if spec.mixture else partial(expect, people.model)
        trips = expecting(spec.parameters.theta, kept, people.weights[kept], by_pair).on_links
        assert spec.tally is not None
        suffixes = [f"__{name}" for name in spec.tally.periods] or [""]
        matrices = {m.name + s: trips[i, j] for i, m in enumerate(spec.modes) for j, s in enumerate(suffixes)}
        result = Matrices(
            matrices=matrices, zones=people.region.zone_ids.copy(), persons=len(kept), **command.facts(people)
        )
    if out is not None:
        result.save(out)
    return result


@documented
def export_matsim(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    repeats: int = 1,
    scale: float | None = None,
    crs: str | None = None,
    to_crs: str | None = None,
    unit: Literal["m", "km", "ft", "mi"] | None = None,
    spread: float | str | None = None,
    attributes: str | Sequence[str] | Mapping[str, str] = (),
    modes: Mapping[str, str] | None = None,
    seed: int = 0,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Agents:
    """Simulate days as MATSim agents, with places spread in their zones and times spread in their steps.

    Parameters
    ----------
    {model}
    {params}
    {out}
    repeats : int, default 1
        The number of agents for each person. They share the person's weight.
    scale : float, optional
        Instead, a person has about weight * scale agents, so that all stand for equally many people.
    crs : str, optional
        The coordinate system of the zones' columns x and y, such as "EPSG:3006". It needs the extra `crs`.
    to_crs : str, optional
        The system to write, which must be in metres. By default it is `crs` if that is, and otherwise a UTM zone.
    unit : {"m", "km", "ft", "mi"}, optional
        The unit of x and y, where it is not that of `crs`, or without one not metres.
    spread : float or str, optional
        The radius in metres around a zone's centre that places are spread over, or a zone column of radii. By default
        it reaches half way to the nearest other centre.
    attributes : str, list of str or dict, optional
        The person columns to give each agent. A dict maps MATSim's names to columns.
    modes : dict, optional
        MATSim's name for each mode that has another there, as in {"bus": "pt"}.
    seed : int, default 0
        A person's first agent has the day that `simulate` draws with this seed.
    {options}

    Returns
    -------
    Agents

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> zones = pd.read_csv("demo/zones.csv").assign(x=[18.0, 18.1, 18.2] * 2, y=[59.3] * 3 + [59.4] * 3)
    >>> found = logsum.export_matsim(model, zones=zones, crs="EPSG:4326", modes={"train": "pt"}, repeats=2)
    >>> len(found.agents), found.crs
    (400, 'EPSG:32634')
    """
    check_seed(seed)
    repeats = whole_number("repeats", repeats)
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf and repeats == 1):
        raise InputError("scale must be a number above 0, and takes the place of repeats.")
    with running("export", model, params, out, ["plans.xml.gz", "infeasible.csv"], options) as command:
        spec, modes = _day_plans(command), modes or {}
        known = [mode.name for mode in spec.modes]
        for name, renamed in modes.items():
            if name not in known:
                raise InputError(f'modes: the model has no mode "{name}".{suggestion(str(name), known)}')
            if not (isinstance(renamed, str) and renamed):
                raise InputError(f"modes: the new name of {name} must be text, not {renamed!r}.")
        from logsum.api.export_result import Agents, require_coordinates
        from logsum.dayplan.demand.agents import draw_agents, list_activities, person_attributes, zone_places

        people = _population(command, spec)
        zones, crs = zone_places(people.region, crs, to_crs, unit, spread)
        if out is not None:
            require_coordinates(zones)
        assert people.persons is not None
        columns = attributes if isinstance(attributes, Mapping) else {name: name for name in as_list(attributes)}
        chosen, kept = person_attributes(people.persons, columns), (~people.causes.infeasible).nonzero()[0]
        agents, trips = draw_agents(
            cast("Any", people).days if spec.mixture else people.model,
            kept,
            spec.parameters.theta,
            repeats,
            scale,
            seed,
        )
        result = Agents(
            agents=agents.reset_index(drop=True),
            trips=trips,
            activities=list_activities(people.region, agents, trips, zones, modes, seed),
            attributes=chosen.loc[agents.index].reset_index(drop=True),
            zones=zones,
            crs=crs,
            persons=people.causes.kept,
            **command.facts(people),
        )
    if out is not None:
        result.save(out)
    return result
