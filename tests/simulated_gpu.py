"""A stand-in for CuPy, which runs a team's kernels on the CPU.

Each warp is a Python thread, and only one runs at a time, from one barrier to the next. So a warp that reads another's
cell without a barrier between them gets a wrong number every time, in one of the two orders that launches take in turn.
"""

import ctypes
import itertools
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from llvmlite import binding

from logsum.run.gpu import Gpu
from logsum.run.ptx import RESULT_BYTES, for_team

_own = threading.local()


def _pass_the_turn():
    _own.barriers += 1
    _own.next.release()
    assert _own.turn.acquire(timeout=60)


_CALLBACKS = {
    "warp": ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: _own.warp),
    "warps": ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: _own.warps),
    "sync": ctypes.CFUNCTYPE(None)(_pass_the_turn),
}
for _name, _callback in _CALLBACKS.items():
    binding.add_symbol(f"logsum_team_{_name}", ctypes.cast(_callback, ctypes.c_void_p).value)


class Memory:
    """This is what logsum uses of a CuPy array of bytes. Fresh memory holds NaNs."""

    def __init__(self, content):
        self.content = np.full(content, 0xFF, np.uint8) if np.isscalar(content) else content
        self.data = SimpleNamespace(ptr=self.content.ctypes.data, memset_async=lambda byte, *_: self.content.fill(byte))

    def __len__(self):
        return len(self.content)

    def __getitem__(self, part):
        return Memory(self.content[part])

    def set(self, content):
        self.content[:] = content

    def get(self):
        return self.content.copy()


class Queue(nullcontext):
    def synchronize(self):
        """A launch has ended when it returns."""


class Device(nullcontext):
    attributes, mem_info = {"MultiProcessorCount": 3}, (1e9, 1e9)


CUPY = SimpleNamespace(
    empty=lambda size, _: Memory(size),
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=lambda **_: Queue(),
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
        runtime=SimpleNamespace(CUDARuntimeError=MemoryError),
    ),
)


class SimulatedGpu(Gpu):
    """A warp has one thread here, and a block one warp."""

    warp, block, widths = 1, 1, (16,)

    def __init__(self):
        super().__init__(CUPY)

    def unpooled(self, size):
        return Memory(size)

    def _function(self, kernel, call):
        compiled, directions = for_team(kernel, call), itertools.cycle((1, -1))
        address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
        function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)(address)

        def launch(grid, _, pointers):
            (warps,), (call, results, _), ends = grid, map(int, pointers), []
            order, turns = list(range(warps))[:: next(directions)], [threading.Semaphore(0) for _ in range(warps)]

            def run(place):
                warp, turn, following = order[place], turns[place], turns[(place + 1) % warps]
                vars(_own).update(warp=warp, warps=warps, turn=turn, next=following, barriers=0)
                turn.acquire()
                status = function(results + RESULT_BYTES * warp, ctypes.byref(ctypes.c_void_p()), call)
                ends.append((status > 0, _own.barriers))
                following.release()

            threads = [threading.Thread(target=run, args=(place,)) for place in range(warps)]
            for thread in threads:
                thread.start()
            turns[0].release()
            for thread in threads:
                thread.join()
            assert ends == [(False, ends[0][1])] * warps, "a kernel raised, or its warps met different barriers"

        launch.code = compiled  # which must outlive its address
        return launch
