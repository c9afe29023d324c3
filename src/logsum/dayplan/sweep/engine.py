"""Everything about a population's sweep that does not depend on the parameters.

Persons alike in all that the formulas derive from them form a *group*, and share a lane. Groups to whom the same links
exist have one *structure*. If the links' utilities agree too, they are one *user class*, as in traffic assignment, and
a batch holds a single user class. Groups are cut into *chunks* only where their tables would outgrow the memory.
"""

import math
from collections.abc import Iterable

import numpy as np

from logsum.core.arrays import Ints
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.kernels.arguments import SHARED
from logsum.dayplan.kernels.lanes import WIDE
from logsum.dayplan.kernels.tiles import tile_for
from logsum.dayplan.sweep.blocks import Tables, Tabulator
from logsum.dayplan.sweep.layers import count_states
from logsum.dayplan.sweep.layout import make_layout, make_tree, make_trellis
from logsum.dayplan.sweep.network import LinkTable, Network, build_tables
from logsum.dayplan.sweep.parts import split_model
from logsum.dayplan.sweep.reach import find_reach
from logsum.run.memory import memory_size, require_memory
from logsum.run.threads import in_order, kept, thread_count

_CHUNK_BYTES = 64e6
_CHUNKS_KEPT = 4
_WORKSPACE_BYTES = 2.5e9  # for a thread, beyond which it takes fewer lanes


class Engine:
    """The tables, groups and links of a model's persons."""

    def __init__(self, region: Region) -> None:
        self.region = region
        states = count_states(region)
        self.parts = split_model(region, states)
        self.tabulator = Tabulator(region, states, self.parts)
        self.day = make_trellis(self.tabulator)
        self.tree = make_tree(self.parts.rules)
        self.layout, self.vectors = make_layout(self.day, self.tree, self.tabulator)
        self.width = next((lanes for lanes in (WIDE, 8) if 8 * lanes * self.vectors <= _WORKSPACE_BYTES), 1)
        self._refuse_if_too_large()
        self._form_groups()
        self.chunk_size = self._chunk_size()
        room = thread_count() + 1
        self.tables = kept(self._tables, max(_CHUNKS_KEPT, room))
        self.network = kept(self._network, room)
        self._link_tables = kept(self._build_links, room * len(self.parts.link_sets))
        self.reach = [find_reach(self.tables(c)) for c in range(math.ceil(len(self.persons) / self.chunk_size))]

    def _refuse_if_too_large(self) -> None:
        day, tabulator, spec = self.day, self.tabulator, self.region.spec
        phases = [links.phase_at.max() + 1 for links in self.parts.link_sets]
        links = (
            (1 + spec.day.interpolated)
            * 12
            * sum(
                count * (len(own.terms) + 6) * day.zones ** (1 if own.pairs in (Pairs.WITHIN, Pairs.AT_ANCHOR) else 2)
                for own, count in zip(self.parts.link_sets, phases, strict=True)
            )
        )
        cause = f"{day.zones:,} zones need a large matrix for each mode and period. Use fewer of one of those"
        if max(phases, default=0) > 2 * len(spec.periods) + 4:
            mode = spec.modes[self.parts.link_sets[int(np.argmax(phases))].mode]
            cause = f"modes.{mode.name} mixes t with zones, and so needs {max(phases):,} matrices"
        needs = {
            "its sweep: use a longer step, fewer zones, or fewer limits on counts": 8 * self.vectors,
            f"its trips: {cause}": links,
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

    def _build_links(self, index: int, structure: int, tile: int) -> list[LinkTable]:
        links = self.parts.link_sets[index]
        return build_tables(self.region, links, self.day.marks, int(np.argmax(links.structure == structure)), tile)

    def _network(self, structure: int, width: int) -> Network:
        person, tile = self._structure_examples[structure], tile_for(width)
        kinds = [(index, int(links.structure[person]), tile) for index, links in enumerate(self.parts.link_sets)]
        threads = thread_count() if self.day.zones > 300 else 1
        tables = list(in_order(lambda kind: self._link_tables(*kind), kinds, threads))
        return Network(tables, self.parts, self.day.zones, self.day.steps, tile)

    def threads_for(self, width: int) -> int:
        return max(1, min(thread_count(), int(memory_size() / 2 / (8 * width * self.vectors))))
