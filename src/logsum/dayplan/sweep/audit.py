"""A missing or infinite value in a formula is an error exactly where some feasible plan would meet it."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.clock import format_clock
from logsum.core.errors import InputError, RangeError, listing
from logsum.core.formula.tree import Node, parameters_in, variable, variables
from logsum.core.identity import digest
from logsum.dayplan.inputs.scope import Scope, axes_of
from logsum.dayplan.sweep.blocks import FeatureBlock, Tables
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.link_tables import linked_pairs
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.schedule import Task, running_in
from logsum.dayplan.sweep.solver import Request, Solved, Solver, Workspaces
from logsum.dayplan.sweep.utilities import Utilities
from logsum.run.threads import in_order, thread_count


class Audit:
    """This raises an error that names each formula with such a value, and one place where it has it."""

    def __init__(self, engine: Engine, workspaces: Workspaces) -> None:
        self.engine, self.workspaces = engine, workspaces
        self._harmless: set[str] = set()  # digests of undefined cells that no plan meets

    def of_data(self, tasks: list[Task]) -> None:
        """Check the conditions and the linear terms, which no parameter changes."""
        if faults := self._faults(np.ones(len(self.engine.region.spec.parameters.free)), tasks, False):
            raise InputError(*faults)

    def at(self, theta: Floats, tasks: list[Task]) -> None:
        """Check the terms that are not linear."""
        if faults := self._faults(theta, tasks, True):
            raise RangeError(*faults)

    def _faults(self, theta: Floats, tasks: list[Task], nonlinear: bool) -> list[str]:
        engine, utilities = self.engine, Utilities(self.engine, theta, neutral=True)
        suspects = {c: _suspect_groups(utilities.tables(c), nonlinear) for c in dict.fromkeys(t.chunk for t in tasks)}

        all_defined = any(task.landmarks for task in tasks) and _links_are_defined(utilities, nonlinear)

        def suspect_parts(task: Task) -> list[tuple[str, Task]]:
            """Split a task by user class, so that each part's flows are its own."""
            if task.landmarks and all_defined and not suspects[task.chunk][task.groups % engine.chunk_size].any():
                return []
            network, parts = engine.network_on(*task.links), []
            for _, own in groupby(task.jobs, lambda job: job.user_class):
                jobs = list(own)
                groups = np.concatenate([job.batch.groups[: job.filled] for job in jobs])
                part = task._replace(jobs=jobs, groups=task.chunk * engine.chunk_size + groups)
                links = _undefined_links(utilities, network, part, nonlinear)
                if links or suspects[task.chunk][groups].any():
                    cells = [block.undefined for block in utilities.tables(task.chunk).blocks]
                    parts.append(
                        (digest(nonlinear, part.groups, *cells, *(item for own in links for item in own)), part)
                    )
            return parts

        found = [part for parts in in_order(suspect_parts, tasks, thread_count()) for part in parts]
        found = sorted((pair for pair in found if pair[0] not in self._harmless), key=lambda p: p[1].jobs[0].user_class)
        # With no utility at all, every cell that a feasible plan uses has a flow.
        solver = Solver(utilities, self.workspaces, Request(np.ones(len(engine.persons)), every_flow=True))
        faults: dict[str, str] = {}
        for own in solver.map(lambda solved: _faults(solved, nonlinear), [task for _, task in found]) if found else ():
            faults = own | faults
        self._harmless.update(() if faults else (key for key, _ in found))
        return list(faults.values())


def _links_are_defined(utilities: Utilities, nonlinear: bool) -> bool:
    """Tell whether every trip between any zones surely has a value. That spares making each neighbourhood's links."""
    region, values = utilities.engine.region, utilities.tangent.values
    zones = np.arange(len(region.zone_ids))

    def is_finite(scope: Scope, node: Node, among: Bools = True) -> bool:
        found = scope.sloped(node, values)
        return all((np.isfinite(own) | np.logical_not(among)).all() for own in (found.value, *found.slopes.values()))

    for links in {links.key: links for links in utilities.engine.parts.link_sets}.values():
        terms = [term for term in links.terms if term.nonlinear == nonlinear]
        nodes = [term.feature for term in terms] + [links.available] * (not nonlinear)
        if nodes and "person" in axes_of(links.time, links.available, *nodes):
            return False
        if not all(is_finite(Scope(region, links.examples), term.coefficient) for term in terms):
            return False
        for step in links.phase_steps if nodes else ():
            scope = Scope(region, 0, step, origin=zones[:, None], destination=zones)
            linked = linked_pairs(region, links, step, 0)
            if not all(is_finite(scope, node, linked) for node in nodes):
                return False
    return True


def _undefined_links(
    utilities: Utilities, network: Network, task: Task, nonlinear: bool
) -> list[tuple[int, str, Bools]]:
    """List the table, the key and the links of each undefined value, for the task's one user class."""
    person, found = utilities.engine.user_class_examples[task.jobs[0].user_class], []
    for index in np.flatnonzero(network.in_use(running_in(task.jobs))).tolist():
        table = network.tables[index]
        if table.undefined_availability is not None and not nonlinear:
            found.append((index, "available", table.undefined_availability))
        if any(term.nonlinear == nonlinear for term in table.links.terms):
            pieces = (piece for who in (None, person) for piece in utilities.link_features.of(table, who))
            found += [
                (index, "utility", p.undefined) for p in pieces if p.undefined is not None and p.nonlinear == nonlinear
            ]
    return found


def _suspect_groups(tables: Tables, nonlinear: bool) -> Bools:
    """Find who may meet an undefined cell. This cheaply clears the usual case, log(size) where a zone is closed."""
    suspects = np.zeros(len(tables.persons), bool)
    for block in tables.blocks:
        if (cells := block.undefined) is None or block.part.nonlinear != nonlinear:
            continue
        for other in tables.shared if block.part.terms and block.part.activity is not None else ():
            same_activity = other.part.activity == block.part.activity
            if same_activity and other.allowed is not None and other.part.where.endswith(".available"):
                unread = tuple(axis for axis, size in enumerate(cells.shape) if size == 1)
                cells = cells & other.allowed.any(axis=unread, keepdims=True)
        suspects |= cells.any(axis=(1, 2, 3, 4, 5))[tables.profiles[block.part]]
    return suspects


def _message(
    where: str, places: list[str], nodes: list[Node], scope: Scope, values: Mapping[str, float]
) -> dict[str, str]:
    """Blame the variables that are missing at `scope`, or else name all that the formula reads."""
    data = [
        name for name in variables(*nodes) if name.startswith(("person.", "zone.", "origin.", "destination.", "skim."))
    ]
    missing = [name for name in data if np.isnan(scope.value(variable(name))).any()]
    text = f"{where}: is missing or infinite" + f" for {', '.join(places)}" * bool(places)
    if missing:
        return {
            where: f"{text}, since {listing(missing)} is missing. Fill in the value, or guard it with missing(...)."
        }
    reads = f" It reads {listing(data)}." if data else ""
    if values:
        at = ", ".join(f"{name} = {value:g}" for name, value in values.items())
        return {where: f"{text}, or its slope is, at {at}.{reads} Give other values, or bounds that keep it defined."}
    return {where: f"{text}.{reads} Fill in the value, or guard it with missing(...)."}


def _faults(solved: Solved, nonlinear: bool) -> dict[str, str]:
    assert solved.flows is not None
    utilities, network, engine = solved.utilities, solved.network, solved.utilities.engine
    region, tables = engine.region, utilities.tables(solved.task.chunk)

    def values_in(nodes: list[Node]) -> dict[str, float]:
        return {name: utilities.tangent.values[name] for name in parameters_in(*nodes) if nonlinear}

    faults: dict[str, str] = {}
    for block in tables.blocks:
        if block.undefined is not None and block.part.nonlinear == nonlinear:
            met, part = block.undefined & (tables.flow_through(block, solved.flows) > 0), block.part
            if met.any():
                places, scope = _stay_places(engine, block, np.argwhere(met)[0])
                faults |= _message(part.where, places, part.nodes, scope, values_in(part.nodes))
    person = engine.user_class_examples[solved.task.jobs[0].user_class]
    for index, key, cells in _undefined_links(utilities, network, solved.task, nonlinear):
        table = network.tables[index]
        if (met := cells & (solved.flows.links[network.spans[index]] > 0)).any():
            terms = [node for term in table.links.terms if term.nonlinear == nonlinear for node in term[:2]]
            nodes = [table.links.available] if key == "available" else terms
            origin, destination = network.zone_of[[table.origin[met.argmax()], table.destination[met.argmax()]]]
            places = [f"person {region.person_ids[person]}"] * any(n.startswith("person.") for n in variables(*nodes))
            places.append(f"zone {region.zone_ids[origin]} to {region.zone_ids[destination]}")
            scope = Scope(region, person, table.step, origin=origin, destination=destination)
            where = f"modes.{region.spec.modes[table.links.mode].name}.{key}"
            faults |= _message(where, places, nodes, scope, values_in(nodes))
    return faults


def _stay_places(engine: Engine, block: FeatureBlock, cell: Ints) -> tuple[list[str], Scope]:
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
        zone = region.limits.place[part.activity, person]
        found[0] += f" in zone {region.zone_ids[zone]}"
    return found, Scope(region, person, step, zone=zone)
