"""Everything about a population's sweep that does not depend on the parameters.

Persons alike in all that the formulas derive from them form a *group*, and share a lane. Groups with the same
links have one *structure*, and if the links' terms agree too, one *user_class*; a batch holds a single user_class. Groups are cut
into *chunks* only where their personal tables would otherwise outgrow the memory.
"""

import math

import numpy as np

from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.kernels.arguments import SHARED
from logsum.dayplan.kernels.tiles import tile_for
from logsum.dayplan.sweep.blocks import Tables, Tabulator
from logsum.dayplan.sweep.layers import count_states
from logsum.dayplan.sweep.layout import make_layout, make_trellis
from logsum.dayplan.sweep.network import LinkTable, Network, build_tables
from logsum.dayplan.sweep.parts import split_model
from logsum.dayplan.sweep.reach import find_reach
from logsum.run.threads import in_order, kept, memory_size, require_memory, thread_count

_CHUNK_BYTES = 64e6
_CHUNKS_KEPT = 4


class Engine:
    def __init__(self, region: Region) -> None:
        self.region = region
        states = count_states(region)
        self.parts = split_model(region, states)
        self.tabulator = Tabulator(region, states, self.parts)
        self.day = make_trellis(self.tabulator)
        self.layout, self.vectors = make_layout(self.day, self.tabulator)
        self._refuse_if_too_large()
        self._form_groups()
        self.chunk_size = self._chunk_size()
        room = thread_count() + 1
        self.tables = kept(self._tables, max(_CHUNKS_KEPT, room))
        self.network = kept(self._network, room)
        self._trip_type_tables = kept(self._build_trip_type, room * len(self.parts.trip_types))
        self.reach = [find_reach(self.tables(c)) for c in range(math.ceil(len(self.persons) / self.chunk_size))]

    def _refuse_if_too_large(self) -> None:
        day, tabulator = self.day, self.tabulator
        links = sum((c.phase_at.max() + 1) * (len(c.terms) + 6) for c in self.parts.trip_types) * 12 * day.zones**2
        needs = {
            "its sweep: use a longer step, fewer zones, or fewer limits on counts": 8 * self.vectors,
            "its trips: a mode whose formulas mix t with zones needs a matrix for every step": links,
            "its stays: a term that reads zone, t and duration at once is large": 32 * tabulator.sizes[SHARED]
            + sum(map(tabulator.bytes_per_profile, self.parts.parts)),
        }
        require_memory(sum(needs.values()), "the model needs", f"Most is for {max(needs, key=needs.__getitem__)}.")

    def _form_groups(self) -> None:
        everyone, trip_types = len(self.region.person_ids), self.parts.trip_types
        structure, self._structure_examples = number_alike([trip_type.structure for trip_type in trip_types], everyone)
        user_class, self.user_class_examples = number_alike(
            [structure, *(trip_type.user_class for trip_type in trip_types)], everyone
        )
        profiles = [part.profile for part in self.parts.parts if part.profile is not None]
        group, examples = number_alike([user_class, *self.region.limits.place, *profiles], everyone)
        order = np.lexsort([user_class[examples], structure[examples]])
        self.persons = examples[order]  # [group] one of its members
        self.group_of = np.argsort(order)[group]  # [person]
        self.user_class, self.structure = user_class[self.persons], structure[self.persons]

    def _chunk_size(self) -> int:
        personal = [
            (self.tabulator.bytes_per_profile(p), p.profile.max() + 1)
            for p in self.parts.parts
            if p.profile is not None
        ]
        per_group, size = 4 * self.tabulator.states.after.size, len(self.persons)
        while size > 1 and per_group * size + sum(each * min(count, size) for each, count in personal) > _CHUNK_BYTES:
            size = (size + 1) // 2
        return size

    def _tables(self, chunk: int) -> Tables:
        return Tables(self.tabulator, self.persons[chunk * self.chunk_size :][: self.chunk_size])

    def _build_trip_type(self, index: int, structure: int, tile: int) -> list[LinkTable]:
        trip_type = self.parts.trip_types[index]
        return build_tables(self.region, trip_type, int(np.argmax(trip_type.structure == structure)), tile)

    def _network(self, structure: int, width: int) -> Network:
        person, trip_types = self._structure_examples[structure], self.parts.trip_types
        kinds = [
            (index, int(trip_type.structure[person]), tile_for(width)) for index, trip_type in enumerate(trip_types)
        ]
        tables = list(
            in_order(lambda kind: self._trip_type_tables(*kind), kinds, thread_count() if self.day.zones > 300 else 1)
        )
        return Network(tables, trip_types, self.day.zones, self.day.steps, tile_for(width))

    def threads_for(self, width: int) -> int:
        return max(1, min(thread_count(), int(memory_size() / 2 / (8 * width * self.vectors))))
