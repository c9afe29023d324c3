"""Missing and infinite values in formulas. They are an error exactly where some feasible plan would meet them."""

from itertools import groupby

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.clock import format_clock
from logsum.core.errors import InputError, listing
from logsum.core.formula.tree import Node, variables
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.kernels.arguments import COMPONENTS_PER_ACTIVITY
from logsum.dayplan.sweep.blocks import Block, Tables
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.schedule import Task, running_in
from logsum.dayplan.sweep.solver import Solved, Solver, Workspaces
from logsum.run.threads import in_order, thread_count


def audit(engine: Engine, workspaces: Workspaces, tasks: list[Task]) -> None:
    """Raise an InputError that names each formula with such a value, and one place where it has it."""
    suspects = [_suspect_groups(engine.tables(chunk)) for chunk in range(len(engine.reach))]

    def suspect_parts(task: Task) -> list[Task]:
        """One for each user_class, whose flows are then its own."""
        network, parts = engine.network(task.structure, task.width), []
        for user_class, own in groupby(task.jobs, lambda job: job.user_class):
            jobs = list(own)
            groups = np.concatenate([job.batch.groups[: job.filled] for job in jobs])
            if suspects[task.chunk][groups].any() or any(
                network.undefined(engine.user_class_examples[user_class], running_in(jobs))
            ):
                parts.append(task._replace(jobs=jobs, groups=task.chunk * engine.chunk_size + groups))
        return parts

    tasks = [part for parts in in_order(suspect_parts, tasks, thread_count()) for part in parts]
    tasks.sort(key=lambda task: task.jobs[0].user_class)
    if not tasks:
        return
    # With no utility at all, every feasible plan is equally likely, so every cell that one uses has a flow.
    nothing = np.zeros(len(engine.region.spec.parameters.free) + EXTRA_COLUMNS)
    solver = Solver(engine, workspaces, nothing, np.ones(len(engine.persons)), every_flow=True)
    faults: dict[str, str] = {}
    for found in solver.map(lambda solved: _faults(engine, solved), tasks):
        faults = found | faults
    if faults:
        raise InputError(*faults.values())


def _suspect_groups(tables: Tables) -> Bools:
    """Those who may meet an undefined cell. Clears the usual case cheaply: log(zone.size) where a zone is closed."""
    suspects = np.zeros(len(tables.persons), bool)
    for block in tables.blocks:
        if (cells := block.undefined) is None:
            continue
        for other in tables.tabulator.shared_blocks if block.part.terms and block.part.activity is not None else ():
            same_activity = other.part.component // COMPONENTS_PER_ACTIVITY == block.part.activity
            if same_activity and other.allowed is not None and other.part.where.endswith(".available"):
                unread = tuple(axis for axis, size in enumerate(cells.shape) if size == 1)
                cells = cells & other.allowed.any(axis=unread, keepdims=True)
        suspects |= cells.any(axis=(1, 2, 3, 4, 5))[tables.profiles[block]]
    return suspects


def _message(where: str, places: list[str], nodes: list[Node]) -> dict[str, str]:
    data = [name for name in variables(*nodes) if "." in name and not name.startswith("done.")]
    reads = f" It reads {listing(data)}." if data else ""
    place = f" for {', '.join(places)}" if places else ""
    return {where: f"{where}: is missing or infinite{place}.{reads} Fill in the value, or guard it with missing(...)."}


def _faults(engine: Engine, solved: Solved) -> dict[str, str]:
    assert solved.flows is not None
    region, network, person = engine.region, solved.network, engine.user_class_examples[solved.task.jobs[0].user_class]
    faults: dict[str, str] = {}
    for block in solved.tables.blocks:
        if block.undefined is not None:
            met = block.undefined & (solved.tables.flow_through(block, solved.flows) > 0)
            if met.any():
                faults |= _message(block.part.where, _stay_places(engine, block, np.argwhere(met)[0]), block.part.nodes)
    for table, span, undefined in zip(
        network.tables, network.spans, network.undefined(person, running_in(solved.task.jobs)), strict=True
    ):
        flows: Floats = solved.flows.links[span]
        for key, cells in undefined:
            if (met := cells & (flows > 0)).any():
                link = met.argmax()
                nodes = (
                    [table.trip_type.available] if key == "available" else [t.feature for t in table.trip_type.terms]
                )
                personal = any(name.startswith("person.") for name in variables(*nodes))
                origin, destination = region.zone_ids[[table.origin[link], table.destination[link]]]
                places = [f"person {region.person_ids[person]}"] * personal
                where = f"modes.{region.spec.modes[table.trip_type.mode].name}.{key}"
                faults |= _message(where, [*places, f"zone {origin} to {destination}"], nodes)
    return faults


def _stay_places(engine: Engine, block: Block, cell: Ints) -> list[str]:
    region, part = engine.region, block.part
    profile, tour, _, step, age, zone = cell
    person = block.examples[profile]
    places = {
        "person": f"person {region.person_ids[person]}",
        "zone": f"zone {region.zone_ids[zone]}",
        "step": f"t = {format_clock(float(region.spec.day.time_at(step + 0.5 * part.per_step)))}",
        "age": f"duration {(age + 0.5) * region.spec.day.step:g}",
        "tour": f"tour '{region.spec.tours[tour]}'",
    }
    found = [place for axis, place in places.items() if axis in part.axes]
    if part.activity is not None and region.spec.activities[part.activity].at and "person" in part.axes:
        found[0] += f" in zone {region.zone_ids[region.limits.place[part.activity, person]]}"
    return found
