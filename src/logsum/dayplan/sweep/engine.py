"""Everything about a population's sweep that does not depend on the parameters.

Persons alike in all that the formulas derive from them form a *group*, and share a lane. Groups with the same
links have one *structure*, and if the links' terms agree too, one *taste*; a batch holds a single taste. Groups are cut
into *cohorts* only where their personal tables would otherwise outgrow the memory.
"""

import math

import numpy as np

from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.inputs.world import World
from logsum.dayplan.kernels.arguments import SHARED
from logsum.dayplan.kernels.tiles import tile_for
from logsum.dayplan.sweep.blocks import Grid, Tables
from logsum.dayplan.sweep.layers import count_states
from logsum.dayplan.sweep.layout import make_layout, make_trellis
from logsum.dayplan.sweep.network import Network, Table, build_tables
from logsum.dayplan.sweep.parts import split_model
from logsum.dayplan.sweep.reach import find_reach
from logsum.run.threads import in_order, kept, memory_size, require_memory, thread_count

_COHORT_BYTES = 64e6
_COHORTS_KEPT = 4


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
        room = thread_count() + 1
        self.tables = kept(self._tables, max(_COHORTS_KEPT, room))
        self.network = kept(self._network, room)
        self._carrier_tables = kept(self._build_carrier, room * len(self.parts.carriers))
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
        require_memory(sum(needs.values()), "the model needs", f"Most is for {max(needs, key=needs.__getitem__)}.")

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
        personal = [
            (self.grid.bytes_per_profile(p), p.profile.max() + 1) for p in self.parts.parts if p.profile is not None
        ]
        per_group, size = 4 * self.grid.states.after.size, len(self.persons)
        while size > 1 and per_group * size + sum(each * min(count, size) for each, count in personal) > _COHORT_BYTES:
            size = (size + 1) // 2
        return size

    def _tables(self, cohort: int) -> Tables:
        return Tables(self.grid, self.persons[cohort * self.cohort_size :][: self.cohort_size])

    def _build_carrier(self, index: int, structure: int, tile: int) -> list[Table]:
        carrier = self.parts.carriers[index]
        return build_tables(self.world, carrier, int(np.argmax(carrier.structure == structure)), tile)

    def _network(self, structure: int, width: int) -> Network:
        person, carriers = self._structure_examples[structure], self.parts.carriers
        kinds = [(index, int(carrier.structure[person]), tile_for(width)) for index, carrier in enumerate(carriers)]
        tables = list(
            in_order(lambda kind: self._carrier_tables(*kind), kinds, thread_count() if self.day.zones > 300 else 1)
        )
        return Network(tables, carriers, self.day.zones, self.day.steps, tile_for(width))

    def threads_for(self, width: int) -> int:
        return max(1, min(thread_count(), int(memory_size() / 2 / (8 * width * self.vectors))))
