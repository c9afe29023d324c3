"""The functions behind `logsum export`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Unpack, cast

from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Command, Folder, Options, check_seed, running
from logsum.core.checks import whole_number
from logsum.core.clock import format_clock
from logsum.core.errors import InputError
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


def export_omx(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    periods: Mapping[str, str] | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Matrices:
    """The exact expected trips between zones, expanded by the weights, for each mode and period of departure.

    `periods` maps names to the clock times at which they begin. By default they are the model's.
    """
    with running("export", model, params, out, ["trips.omx", "infeasible.csv"], options) as command:
        spec = _day_plans(command)
        spec = tallied(spec, periods=periods or {name: format_clock(begins) for name, begins in spec.periods.items()})
        import numpy as np

        from logsum.api.export_result import Matrices
        from logsum.dayplan.demand.travel import by_pair, expect

        people = _population(command, spec)
        kept = np.flatnonzero(~people.causes.infeasible)
        trips = expect(people.model, spec.parameters.theta, kept, people.weights[kept], by_pair).on_links
        assert spec.tally is not None
        suffixes = [f"__{name}" for name in spec.tally.periods] or [""]
        matrices = {m.name + s: trips[i, j] for i, m in enumerate(spec.modes) for j, s in enumerate(suffixes)}
        result = Matrices(
            matrices=matrices, zones=people.region.zone_ids.copy(), persons=len(kept), **command.facts(people)
        )
    if out is not None:
        result.save(out)
    return result


def export_matsim(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    repeats: int = 1,
    scale: float | None = None,
    crs: str | None = None,
    seed: int = 0,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Agents:
    """Simulated days as MATSim agents: `repeats` for each person, who share the person's weight.

    With `scale`, a person has about weight * scale agents instead, so that all stand for equally many people.
    `crs` names the coordinate system of the zones' columns x and y.
    """
    check_seed(seed)
    repeats = whole_number("repeats", repeats)
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf and repeats == 1):
        raise InputError("scale must be a number above 0, and takes the place of repeats.")
    with running("export", model, params, out, ["plans.xml.gz", "infeasible.csv"], options) as command:
        spec = _day_plans(command)
        from logsum.api.export_result import Agents
        from logsum.dayplan.demand.agents import draw_agents, zone_places

        people = _population(command, spec)
        zones, kept = zone_places(people.region), (~people.causes.infeasible).nonzero()[0]
        agents, trips = draw_agents(people.model, kept, spec.parameters.theta, repeats, scale, seed)
        result = Agents(
            agents=agents, trips=trips, zones=zones, crs=crs, persons=people.causes.kept, **command.facts(people)
        )
    if out is not None:
        result.save(out)
    return result
