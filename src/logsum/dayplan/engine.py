"""Everything about a population's sweep that does not depend on the parameters.

Persons alike in all that the formulas derive from them form a *group*, and share a lane. Groups with the same
links have one *structure*, and if the links' terms agree too, one *taste*; a batch holds a single taste. Groups are cut
into *cohorts* only where their personal tables would otherwise outgrow the memory.
"""

import math
from functools import lru_cache

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.core.errors import InputError
from logsum.dayplan.blocks import Grid, Tables
from logsum.dayplan.kernels.arguments import OPENS, SHARED, TOUR, UNTIL, Batch
from logsum.dayplan.kernels.lanes import TILE, WIDE
from logsum.dayplan.layers import count_states
from logsum.dayplan.layout import make_layout, make_trellis
from logsum.dayplan.network import LinkTerms, Network, Table, build_tables
from logsum.dayplan.parts import split_model
from logsum.dayplan.schedule import Job, Task, find_reach, make_batches
from logsum.dayplan.scope import number_alike
from logsum.dayplan.world import World
from logsum.run.threads import memory_size, thread_count

_COHORT_BYTES = 64e6
_COHORTS_KEPT = 4
_WIDE_WORKSPACE_BYTES = 2e9
_TASK_LINKS = 2**17  # links times tastes that a task tabulates at once
_TASK_SECONDS = 0.02  # long beside the cost of turning a task's flows into a gradient


class Engine:
    def __init__(self, world: World) -> None:
        self.world = world
        states = count_states(world)
        self.parts = split_model(world, states)
        self.grid = Grid(world, states, self.parts)
        self.day = make_trellis(self.grid)
        self.layout, self.vectors = make_layout(self.day, self.grid)
        self._refuse_if_too_large()
        self._form_groups()
        self.cohort_size = self._cohort_size()
        kept = thread_count() + 1
        self.tables = lru_cache(max(_COHORTS_KEPT, kept))(self._tables)
        self.network = lru_cache(kept)(self._network)
        self._carrier_tables = lru_cache(kept * len(self.parts.carriers))(self._build_carrier)
        self.reach = [find_reach(self.tables(c)) for c in range(math.ceil(len(self.persons) / self.cohort_size))]

    def _refuse_if_too_large(self) -> None:
        day, grid = self.day, self.grid
        links = sum((c.phase_at.max() + 1) * (len(c.terms) + 6) for c in self.parts.carriers) * 12 * day.zones**2
        needs = {
            "its sweep: use a longer step, fewer zones, or fewer limits on counts": 8 * self.vectors,
            "its trips: a mode whose formulas mix t with zones needs a matrix for every step": links,
            "its stays: a term that reads zone, t and duration at once is large": 32 * grid.sizes[SHARED]
            + sum(map(grid.bytes_per_profile, self.parts.parts)),
        }
        if sum(needs.values()) > memory_size():
            raise InputError(
                f"the model needs about {sum(needs.values()) / 1e9:,.0f} GB of memory, and there are "
                f"{memory_size() / 1e9:,.0f}. Most is for {max(needs, key=needs.__getitem__)}."
            )

    def _form_groups(self) -> None:
        everyone, carriers = len(self.world.person_ids), self.parts.carriers
        structure, self._structure_examples = number_alike([carrier.structure for carrier in carriers], everyone)
        taste, self.taste_examples = number_alike([structure, *(carrier.taste for carrier in carriers)], everyone)
        profiles = [part.profile for part in self.parts.parts if part.profile is not None]
        group, examples = number_alike([taste, *self.world.limits.place, *profiles], everyone)
        order = np.lexsort([taste[examples], structure[examples]])
        self.persons = examples[order]  # [group] one of its members
        self.group_of = np.argsort(order)[group]  # [person]
        self.taste, self.structure = taste[self.persons], structure[self.persons]

    def _cohort_size(self) -> int:
        personal = [(self.grid.bytes_per_profile(p), p.profile.max() + 1) for p in self.parts.parts if p.profile is not None]
        per_group, size = 4 * self.grid.states.after.size, len(self.persons)
        while size > 1 and per_group * size + sum(each * min(count, size) for each, count in personal) > _COHORT_BYTES:
            size = (size + 1) // 2
        return size

    def _tables(self, cohort: int) -> Tables:
        return Tables(self.grid, self.persons[cohort * self.cohort_size :][: self.cohort_size])

    def _build_carrier(self, index: int, structure: int) -> list[Table]:
        carrier = self.parts.carriers[index]
        return build_tables(self.world, carrier, int(np.argmax(carrier.structure == structure)))

    def _network(self, structure: int) -> Network:
        person, carriers = self._structure_examples[structure], self.parts.carriers
        tables = [self._carrier_tables(index, int(carrier.structure[person])) for index, carrier in enumerate(carriers)]
        return Network(tables, carriers, self.day.zones, self.day.steps)

    def link_terms(self, structure: int, tastes: tuple[int, ...]) -> LinkTerms:
        return LinkTerms.of(self.network(structure), self.taste_examples[list(tastes)])

    def threads_for(self, tasks: list[Task]) -> int:
        width = max((len(task.jobs[0].batch.groups) for task in tasks), default=1)
        return max(1, min(thread_count(), int(memory_size() / 2 / (8 * width * self.vectors))))

    def schedule(self, chosen: Bools) -> list[Task]:
        """Tasks for these groups. They do not depend on the number of threads, so neither do sums over them."""
        # A taste too rare to fill lanes runs one group at a time, where that saves enough to pay for its compiling.
        rare = np.bincount(self.taste[chosen], minlength=len(self.taste_examples))[self.taste] <= WIDE // 8
        narrow = rare & ((rare & chosen).sum() * self.day.zones**2 > 2e4)
        narrow |= 8 * WIDE * self.vectors > _WIDE_WORKSPACE_BYTES
        tasks = []
        for cohort, reach in enumerate(self.reach):
            own = slice(cohort * self.cohort_size, (cohort + 1) * self.cohort_size)
            order = np.lexsort([*reach.likeness(), self.taste[own], self.structure[own]])
            for width, wanted in ((WIDE, chosen & ~narrow), (1, chosen & narrow)):
                if len(groups := order[wanted[own][order]]):
                    tasks += self._tasks(cohort, groups, width)
        return tasks

    def _tasks(self, cohort: int, groups: Ints, width: int) -> list[Task]:
        offset = cohort * self.cohort_size
        edges = np.flatnonzero(np.diff(self.taste[offset + groups], prepend=-1, append=-1)).tolist()
        starts = np.concatenate([np.arange(a, b, width) for a, b in zip(edges, edges[1:], strict=False)])
        filled = np.diff(starts, append=len(groups))
        lanes = groups[starts[:, None] + np.minimum(np.arange(width), filled[:, None] - 1)]
        batches = make_batches(self.reach[cohort], self.day, lanes)
        network = self.network(int(self.structure[offset + groups[0]]))
        seconds = self._seconds(batches, network)

        tasks: list[Task] = []
        jobs: list[Job] = []
        tastes: list[int] = []
        spent, leaders = 0.0, (offset + lanes[:, 0]).tolist()
        budget = min(_TASK_SECONDS, max(seconds.sum() / 8, _TASK_SECONDS / 10))
        for index, (batch, group) in enumerate(zip(batches, leaders, strict=True)):
            if self.taste[group] not in tastes[-1:]:
                tastes.append(int(self.taste[group]))
            jobs.append(Job(batch, int(filled[index]), len(tastes) - 1))
            spent += seconds[index]
            following = leaders[index + 1] if index + 1 < len(leaders) else None
            if (
                following is None
                or spent >= budget
                or self.structure[following] != self.structure[group]
                or (self.taste[following] != tastes[-1] and (len(tastes) + 1) * network.size > _TASK_LINKS)
            ):
                members = offset + np.concatenate([job.batch.groups[: job.filled] for job in jobs])
                tasks.append(Task(cohort, int(self.structure[group]), tuple(tastes), jobs, members, spent))
                jobs, tastes, spent = [], [], 0.0
        return tasks

    def _seconds(self, batches: list[Batch], network: Network) -> np.ndarray:
        """Nominal times of a gradient, which only ever choose between equally right ways to work."""
        day = self.day
        window, stays, running = (np.array([getattr(b, f) for b in batches]) for f in ("window", "stays", "running"))
        hours = np.maximum(window[..., 1] - window[..., 0], 0).reshape(len(batches), -1, day.tours).sum(axis=1)
        rows = np.array([(span.stop - span.start) // TILE for span in network.spans])[network.links.table_at[:, 0]]
        link_rows = (hours[:, day.carriers[:, TOUR]] * running) @ (rows + 4 * day.zones)
        cells = np.where(day.pinned, 4, day.zones + 4) * np.where(day.timed, day.steps / 3, 1)
        stay_cells = np.maximum(stays[..., UNTIL] - stays[..., OPENS], 0).sum(axis=1) @ cells
        return 5e-5 + (9e-9 * link_rows + 3e-8 * stay_cells) * (1 if len(batches[0].groups) > 1 else 0.3)
