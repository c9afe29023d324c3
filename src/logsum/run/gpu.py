"""This module keeps arrays on a GPU and launches kernels there, through CuPy.

A launch is a *team* of blocks that wait for each other, so all of them must be running at once. Each block therefore
has a multiprocessor to itself, and a launch waits until enough of those are free.
"""

import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, typeof, types

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.run.compile import stored
from logsum.run.digest import code_digest
from logsum.run.ptx import BLOCK, RESULT_BYTES, WARP, Call, ptx_of
from logsum.run.records import Address
from logsum.run.threads import kept

_ALIGNMENT = 256  # bytes. Every array has as many spare ones, since a kernel may read an element past its end
_USABLE = 0.9  # of the free memory


class Resident:
    """This is an array in a GPU's memory. `memory` holds its bytes, from `offset` on."""

    def __init__(self, memory: Any, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0) -> None:
        self.memory, self.shape, self.dtype, self.offset = memory, shape, dtype, offset
        self._numba_type_ = types.Array(from_dtype(dtype), len(shape), "C")


class Stream:
    """This is one thread's turn on the GPU. Its work is done in order, by teams of `blocks`."""

    def __init__(self, gpu: "Gpu") -> None:
        self.gpu, self.blocks, self.queue = gpu, 1, gpu.cupy.cuda.Stream(non_blocking=True)
        self._workspace: Any = None

    def workspace(self, size: int) -> Any:
        """Return at least so many bytes. They stay outside CuPy's pool, where small arrays would cut them up."""
        if self._workspace is None or len(self._workspace) < size:
            self._workspace = None
            self._workspace = self.gpu.unpooled(size)
        return self._workspace

    def filled(self, shape: tuple[int, ...], dtype: Any, byte: int = 0) -> Resident:
        memory = self.gpu.cupy.empty(int(np.prod(shape)) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
        memory.data.memset_async(byte, len(memory), self.queue)
        return Resident(memory, shape, np.dtype(dtype))

    def put(self, array: Array) -> Resident:
        made = self.filled(array.shape, array.dtype)
        made.memory[: array.nbytes].set(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return made

    def get(self, array: Resident) -> Array:
        size = int(np.prod(array.shape)) * array.dtype.itemsize
        return array.memory[array.offset :][:size].get().view(array.dtype).reshape(array.shape)

    def run(self, kernel: Any, *arguments: Any) -> Floats:
        """Run a kernel to its end. Returns [thread, 2], with the numbers that it returned in each."""
        gpu, call = self.gpu, Call(arguments)
        function, packer = gpu.function(kernel, typeof(call)), _Packer()
        start = packer.record(call)
        memory = self.filled((len(packer.content),), np.uint8).memory
        memory[: len(packer.content)].set(packer.placed_at(memory.data.ptr))
        results, counter = self.filled((self.blocks * gpu.block, RESULT_BYTES // 8), float), self.filled((1,), np.int64)
        with gpu.reserving(self.blocks):
            pointers = memory.data.ptr + start, results.memory.data.ptr, counter.memory.data.ptr
            function((self.blocks,), (gpu.block,), tuple(map(np.uint64, pointers)))
            self.queue.synchronize()
        return self.get(results)


class _Packer:
    """This lays out a call's arguments as Numba's code reads them, with copies of the arrays that are on the host."""

    def __init__(self) -> None:
        self.content = bytearray()
        self._relative: list[int] = []  # the words that are places within `content`

    def _append(self, content: bytes) -> int:
        start = len(self.content)
        self.content += content + bytes(-len(content) % 16 + 16)
        return start

    def record(self, fields: tuple[Any, ...]) -> int:
        """Add a tuple, and return where it begins."""
        words = list(self._words(tuple(fields)))
        start = self._append(b"".join(word for word, _ in words))
        self._relative += [start // 8 + index for index, (_, is_relative) in enumerate(words) if is_relative]
        return start

    def _words(self, value: Any) -> Iterator[tuple[bytes, bool]]:
        def whole(number: int, is_relative: bool = False) -> tuple[bytes, bool]:
            return (int(number) % 2**64).to_bytes(8, "little"), is_relative

        if type(value) is tuple:
            for item in value:
                yield from self._words(item)
        elif isinstance(value, tuple):  # a named one goes by address
            yield whole(self.record(value), True)
        elif isinstance(value, np.ndarray | Resident):
            strides = value.dtype.itemsize * np.cumprod([1, *value.shape[::-1]])
            yield from map(whole, (0, 0, strides[-1] // strides[0], strides[0]))
            if isinstance(value, Resident):
                yield whole(value.memory.data.ptr + value.offset)
            else:
                assert value.flags.c_contiguous, "its copy must have the layout that the kernel was compiled for"
                yield whole(self._append(value.tobytes()), True)
            yield from map(whole, (*value.shape, *strides[-2::-1]))
        else:
            yield (struct.pack("<d", value), False) if isinstance(value, float) else whole(value or 0)

    def placed_at(self, address: int) -> Array:
        words = np.frombuffer(self.content, np.uint64)
        words[self._relative] += np.uint64(address)
        return words.view(np.uint8)


class Gpu:
    """This is the process's GPU. `widths` are the lanes that a batch may have on it."""

    warp, block, widths = WARP, BLOCK, (4 * WARP, 2 * WARP, WARP)

    def __init__(self, cupy: Any) -> None:
        self.cupy, self._device = cupy, cupy.cuda.Device()
        self.processors = self._free = self._device.attributes["MultiProcessorCount"]
        self.memory = _USABLE * self._device.mem_info[0]
        self.function = kept(self._function, 64)
        self._freed, self._idle = threading.Condition(), list[Stream]()

    def _function(self, kernel: Any, call: Address) -> Any:
        ptx = stored(kernel, (call, f"ptx {code_digest(ptx_of)}"), lambda: ptx_of(kernel, call))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernel.ptx")).write_text(ptx)
            return self.cupy.RawModule(path=str(path)).get_function("entry")

    def unpooled(self, size: int) -> Any:
        cuda = self.cupy.cuda
        try:
            memory = cuda.Memory(size)
        except cuda.runtime.CUDARuntimeError:
            self.cupy.get_default_memory_pool().free_all_blocks()
            memory = cuda.Memory(size)
        return self.cupy.ndarray((size,), np.uint8, cuda.MemoryPointer(memory, 0))

    @contextmanager
    def stream(self, teams: int) -> Iterator[Stream]:
        """Lend a stream whose launches take a `teams`-th of the GPU."""
        with self._device:
            with self._freed:
                stream = self._idle.pop() if self._idle else Stream(self)
            stream.blocks = max(self.processors // teams, 1)
            try:
                with stream.queue:
                    yield stream
            except (self.cupy.cuda.memory.OutOfMemoryError, self.cupy.cuda.runtime.CUDARuntimeError) as error:
                raise InputError(f"device: the GPU failed: {error}. Try fewer threads, or --device cpu.") from None
            finally:
                self._idle.append(stream)

    @contextmanager
    def reserving(self, blocks: int) -> Iterator[None]:
        with self._freed:
            self._freed.wait_for(lambda: self._free >= blocks)
            self._free -= blocks
        try:
            yield
        finally:
            with self._freed:
                self._free += blocks
                self._freed.notify_all()

    def release(self) -> None:
        """Give back the memory that no sweep is using."""
        with self._freed:
            self._idle.clear()
        self.cupy.get_default_memory_pool().free_all_blocks()


@cache
def open_gpu() -> Gpu:
    """Return the first GPU that CUDA shows, or raise InputError."""
    try:
        import cupy
    except ImportError:
        raise InputError('device: "gpu" needs an extra: pip install ".[gpu]".') from None
    try:
        return Gpu(cupy)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(f"device: CUDA finds no GPU that it can use: {error}.") from None
