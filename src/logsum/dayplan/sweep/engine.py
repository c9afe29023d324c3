"""The engine holds everything about a population's sweep that does not depend on the parameters.

Persons alike in all that the formulas derive from them form a *group*, and share a lane. Groups to whom the same links
exist have one *structure*. If the links' utilities agree too, they are one *user class*, as in traffic assignment, and
a batch holds a single user class. Groups are cut into *chunks* only where their tables would outgrow the memory.
"""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Ints
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.kernels.arguments import SHARED, Layout, Trellis
from logsum.dayplan.kernels.lanes import WIDE
from logsum.dayplan.kernels.tiles import tile_for
from logsum.dayplan.sweep.blocks import Tables, Tabulator
from logsum.dayplan.sweep.expansion import Expansion
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.layers import count_states
from logsum.dayplan.sweep.layout import make_layout, make_tree, make_trellis
from logsum.dayplan.sweep.link_tables import TiledTable, tiled_tables
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.parts import LinkSet, split_model
from logsum.dayplan.sweep.reach import find_reach
from logsum.dayplan.sweep.subregion import region_on
from logsum.run.memory import memory_size, require_memory, return_freed_memory
from logsum.run.threads import kept, thread_count

_CHUNK_BYTES = 64e6
_CHUNKS_KEPT, _FRAMES_KEPT = 4, 1024
_FEW_NETWORKS = 8
_FEWEST_LISTED_LANES = 16  # a list holds fewer vectors in registers than tiles do, and has more to do for each pair
_KEPT_LINK_BYTES = 28
_WORKSPACE_BYTES = 2.5e9  # for a thread, beyond which it takes fewer lanes


class Frame(NamedTuple):
    """This holds what the kernels need for some number of zones."""

    day: Trellis
    layout: Layout
    vectors: int  # in a workspace
    width: int  # the lanes that fit


class Engine:
    """This holds the tables, groups and links of a model's persons."""

    def __init__(self, region: Region) -> None:
        self.region, self._memory = region, memory_size()
        states = count_states(region)
        self.parts = split_model(region, states)
        self.tabulator = Tabulator(region, states, self.parts)
        self.tree = make_tree(self.parts.rules)
        self.widest = max(WIDE, _FEWEST_LISTED_LANES) if self.parts.rules.marks > 1 else WIDE
        self._frames = kept(self._frame, _FRAMES_KEPT)
        self.day, self.layout, self.vectors, self.width = self.frame(None)
        self._refuse_if_too_large()
        self._form_groups()
        self.has_many_networks = len(self._structure_examples) > _FEW_NETWORKS
        self.chunk_size = self._chunk_size()
        room = thread_count() + 1
        self.tables = kept(self._tables, max(_CHUNKS_KEPT, room))
        self.network = kept(self._network, room)
        self._tiled = kept(self._tile_links, room * len(self.parts.link_sets))
        self._small_network = kept(self._network_on, room)
        self._kept: dict[tuple[int, int, Landmarks], Network] = {}
        self._room, self._keeping = 0.0, threading.Lock()
        self.expansion = kept(lambda values: Expansion(self.tabulator, dict(values)), 1)
        self.reach = [find_reach(self.tables(c)) for c in range(math.ceil(len(self.persons) / self.chunk_size))]

    def frame(self, landmarks: Landmarks | None) -> Frame:
        """Return the frame for these landmarks, or with None for all zones."""
        return self._frames(len(self.region.zone_ids if landmarks is None else landmarks.zones))

    def _frame(self, zones: int) -> Frame:
        day = make_trellis(self.tabulator, zones)
        layout, vectors = make_layout(day, self.tree, self.tabulator)
        width = next((lanes for lanes in (self.widest, 8, 4) if 8 * lanes * vectors <= _WORKSPACE_BYTES), 1)
        return Frame(day, layout, vectors, width)

    def _refuse_if_too_large(self) -> None:
        tabulator = self.tabulator
        needs = {
            "its sweep: use a longer step, fewer zones, or fewer limits on counts": 8 * self.vectors,
            "its stays: a term that reads zone, t and duration at once is large": 32 * tabulator.sizes[SHARED]
            + sum(map(tabulator.bytes_per_profile, self.parts.parts)),
        }
        require_memory(sum(needs.values()), "the model needs", f"Most is for {max(needs, key=needs.__getitem__)}.")

    def _form_groups(self) -> None:
        everyone, link_sets = len(self.region.person_ids), self.parts.link_sets

        def alike(columns: Iterable[Ints]) -> tuple[Ints, Ints]:
            return number_alike(list({id(column): column for column in columns}.values()), everyone)

        structure, self._structure_examples = alike(links.structure for links in link_sets)
        user_class, self.user_class_examples = alike([structure, *(links.user_class for links in link_sets)])
        profiles = [part.profile for part in self.parts.parts if part.profile is not None]
        group, examples = alike([user_class, *self.region.limits.place, *profiles])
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

    def _tile_links(self, links: LinkSet, structure: int, tile: int) -> list[TiledTable]:
        first = self._tiled(links, 0, tile)[-1] if structure and self.has_many_networks else None  # to share its tiles
        person = int(np.argmax(links.structure == structure))
        return tiled_tables(self.region, links, person, first.origins if first and first.longest >= 0 else tile)

    def _network(self, structure: int, width: int) -> Network:
        person, tile = self._structure_examples[structure], tile_for(width)
        return Network(self.region, self.parts, person, tile, lambda own: self._tiled(own, own.structure[person], tile))

    def network_on(self, structure: int, width: int, landmarks: Landmarks | None) -> Network:
        """Return the links between these landmarks, or with None between all zones."""
        if landmarks is None:
            return self.network(structure, width)
        key = structure, width, landmarks
        network = self._kept.get(key) or self._small_network(*key)
        with self._keeping:
            if key not in self._kept and self._room > _KEPT_LINK_BYTES * network.size:
                self._kept[key], self._room = network, self._room - _KEPT_LINK_BYTES * network.size
        return network

    def keep_links(self, room: float) -> None:
        """Let go of the links between landmarks, and keep the next ones until they take `room` bytes.

        A search sweeps the same neighbourhoods many times, and making one's links takes as long as a backward batch.
        """
        self._room = room
        if self._kept:
            self._kept.clear()
            return_freed_memory()

    def _network_on(self, structure: int, width: int, landmarks: Landmarks) -> Network:
        region, person = region_on(self.region, landmarks.zones), self._structure_examples[structure]
        network = Network(region, self.parts.by_purposes, person, tile_for(width), zone_of=landmarks.zones)
        factors = self.expansion(tuple(landmarks.values.items())).log_factors(landmarks)
        for table in network.tables:
            if (own := factors.get((table.links.mode, table.links.leads_to))) is not None:
                table.log_weights = table.log_weights + own[table.origin, table.destination]
        return network

    def threads_for(self, width: int, structure: int | None = None, landmarks: Landmarks | None = None) -> int:
        """Return how many threads fit in memory. A lean network leaves more room, for what all threads share."""
        each = 8 * width * self.frame(landmarks).vectors
        if structure is not None and (network := self.network_on(structure, width, landmarks)).lean:
            each = 2 * (each + 16 * network.size)
        return max(1, min(thread_count(), int(self._memory / 2 / each)))
