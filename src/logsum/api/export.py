"""These are the functions behind `logsum export`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Command, Folder, Options, as_list, check_seed, running
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, suggestion
from logsum.dayplan.inputs.spec import Spec

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.export_result import Agents, Matrices, TravelTables
    from logsum.dayplan.population import DayPlanPopulation


def _day_plans(command: Command) -> Spec:
    if not isinstance(command.spec, Spec):
        raise InputError("a table model has no trips between zones to export. Use `logsum simulate`.")
    return command.spec


def _population(command: Command, spec: Spec) -> DayPlanPopulation:
    people = cast("DayPlanPopulation", replace(command, spec=spec).population())
    command.stop_if_infeasible(people)
    return people


def _known_mode(option: str, name: str, spec: Spec) -> None:
    if name not in (known := [mode.name for mode in spec.modes]):
        raise InputError(f'{option}: the model has no mode "{name}".{suggestion(str(name), known)}')


def _occupancies(given: Mapping[str, float | str], spec: Spec) -> dict[str, float]:
    found = {}
    for name, value in given.items():
        _known_mode("occupancy", name, spec)
        try:
            found[name] = float(value)
        except (TypeError, ValueError):
            found[name] = math.nan
        if not 0 < found[name] < math.inf:
            raise InputError(f"occupancy: {name} needs a number of persons above 0, such as 1.2, not {value}.")
    return found


def _checked_repeats(repeats: int, scale: float | None, seed: int) -> int:
    check_seed(seed)
    repeats = whole_number("repeats", repeats)
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf and repeats == 1):
        raise InputError("scale must be a number above 0, and takes the place of repeats.")
    return repeats


def _drawn(people: Any, spec: Spec, repeats: int, scale: float | None, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    from logsum.dayplan.demand.agents import draw_agents

    model, kept = people.days if spec.mixture else people.model, (~people.causes.infeasible).nonzero()[0]
    return draw_agents(model, kept, spec.parameters.theta, repeats, scale, seed)


@documented
def export_omx(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    periods: Mapping[str, str] | None = None,
    by: str | Sequence[str] = (),
    purposes: bool = False,
    occupancy: Mapping[str, float | str] | None = None,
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
    by : str or list of str, optional
        Person columns. Each combination of their values gets its own matrices. "income:4" cuts one into four classes.
    purposes : bool, default False
        Whether each activity that trips lead to gets its own matrices.
    occupancy : dict, optional
        The persons in a vehicle, by mode. It adds the matrices "vehicles", the sum of those modes' trips over it.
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
    >>> list(logsum.export_omx(model, by="has_car", purposes=True, occupancy={"car": 1.2}).matrices)[-1]
    'vehicles__leisure__has_car_1'
    """
    with running("export", model, params, out, ["trips.omx", "infeasible.csv"], options) as command:
        spec = _day_plans(command)
        riders = _occupancies(occupancy or {}, spec)
        from logsum.api.export_result import Matrices, named_matrices
        from logsum.dayplan.demand.matrices import for_matrices

        people = _population(command, spec := for_matrices(spec, periods, bool(purposes)))
        result = Matrices(
            matrices=named_matrices(people, spec, as_list(by), riders),
            zones=people.region.zone_ids.copy(),
            persons=people.causes.kept,
            **command.facts(people),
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
    repeats = _checked_repeats(repeats, scale, seed)
    with running("export", model, params, out, ["plans.xml.gz", "infeasible.csv"], options, seed=seed) as command:
        spec, modes = _day_plans(command), modes or {}
        for name, renamed in modes.items():
            _known_mode("modes", name, spec)
            if not (isinstance(renamed, str) and renamed):
                raise InputError(f"modes: the new name of {name} must be text, not {renamed!r}.")
        from logsum.api.export_result import Agents, require_coordinates
        from logsum.dayplan.demand.agents import list_activities, person_attributes, zone_places

        people = _population(command, spec)
        zones, crs = zone_places(people.region, crs, to_crs, unit, spread)
        if out is not None:
            require_coordinates(zones)
        assert people.persons is not None
        columns = attributes if isinstance(attributes, Mapping) else {name: name for name in as_list(attributes)}
        chosen = person_attributes(people.persons, columns)
        agents, trips = _drawn(people, spec, repeats, scale, seed)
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


@documented
def export_tables(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    repeats: int = 1,
    scale: float | None = None,
    seed: int = 0,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> TravelTables:
    """Simulate days, and list their persons, tours and trips under the column names that ActivitySim writes.

    Parameters
    ----------
    {model}
    {params}
    {out}
    repeats : int, default 1
        The number of days for each person. They share the person's weight.
    scale : float, optional
        Instead, a person has about weight * scale days, so that all stand for equally many people.
    seed : int, default 0
        The days are those of `export_matsim` with this seed.
    {options}

    Returns
    -------
    TravelTables

    Examples
    --------
    >>> found = logsum.export_tables(logsum.example("smallnet", "demo"))
    >>> sorted(found.tours["tour_category"].unique())[-2:]
    ['mandatory', 'non_mandatory']
    """
    repeats = _checked_repeats(repeats, scale, seed)
    files = ["final_persons.csv", "final_tours.csv", "final_trips.csv", "infeasible.csv"]
    with running("export", model, params, out, files, options, seed=seed) as command:
        from logsum.api.export_result import TravelTables

        people = _population(command, spec := _day_plans(command))
        result = TravelTables.of(people, *_drawn(people, spec, repeats, scale, seed), **command.facts(people))
    if out is not None:
        result.save(out)
    return result
