"""A search sweeps the same neighbourhoods many times, and making one's links takes as long as a backward batch."""

import ctypes
import gc
import threading
from contextlib import suppress

from logsum.dayplan.inputs.region import Region
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.network import Network

_BYTES_A_LINK = 28


class KeepingEngine(Engine):
    """This engine can keep the links between landmarks from one sweep to the next."""

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self._keeping = threading.Lock()
        self._room, self._kept = 0.0, dict[tuple[int, int, Landmarks | None], Network]()

    def keep_links(self, room: float) -> None:
        """Let go of the links that are kept, and keep the next ones until they take `room` bytes."""
        self._room = room
        if self._kept:
            self._kept.clear()
            _return_freed_memory()

    def network_on(self, structure: int, width: int, landmarks: Landmarks | None) -> Network:
        key = structure, width, landmarks
        network = self._kept.get(key) or super().network_on(*key)
        with self._keeping:
            if landmarks is not None and key not in self._kept and self._room > _BYTES_A_LINK * network.size:
                self._kept[key], self._room = network, self._room - _BYTES_A_LINK * network.size
        return network


def _return_freed_memory() -> None:
    """Hand small freed arrays back to the system. Glibc would hold them, beside the large ones of an exact solve."""
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # other C libraries lack it
        ctypes.CDLL(None).malloc_trim(0)
