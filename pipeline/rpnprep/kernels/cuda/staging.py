"""Send much ordinary host memory to the device at the speed of the bus, while kernels run.

Threads copy it into pinned memory piece by piece, and the pieces go up on a second stream.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

import cupy
import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from typing_extensions import Self

from rpnprep.kernels.jit import kernel
from rpnprep.support.arrays import Array
from rpnprep.support.cores import usable_threads
from rpnprep.support.ragged import offsets_of

PIECE_BYTES = 4 << 20
STAGING_THREADS = 12  # one core copies several times more slowly than the bus
CACHE_LINE = 64


class Transfer:
    """Of runs of bytes, given by address and size. They must not change before the `with` block ends."""

    def __init__(self, sources: Array, sizes: Array) -> None:
        self._starts = starts = offsets_of(sizes + -sizes % CACHE_LINE)
        room = max(int(starts[-1]), 1)
        self._pinned = cupy.cuda.alloc_pinned_memory(room)
        self._memory = cupy.cuda.alloc(room)
        self.destinations = starts[:-1] + self._memory.ptr
        self._copies = np.stack([starts[:-1] + self._pinned.ptr, sources, sizes], axis=1)
        cuts = np.flatnonzero(np.diff(starts[:-1] // PIECE_BYTES)) + 1
        self._pieces = list(pairwise([0, *cuts.tolist(), len(sizes)]))
        self._staged: list[Future[None]] = []
        self._bus = _bus(cupy.cuda.runtime.getDevice())

    def __enter__(self) -> Self:
        self._bus.wait_event(cupy.cuda.get_current_stream().record())  # the pool may lend memory still in use
        self._staged = [
            _stagers().submit(_copy, self._copies[first:stop]) for first, stop in self._pieces[1:]
        ]
        return self

    def __exit__(self, *error: object) -> None:
        wait(self._staged)
        self._bus.synchronize()

    def progress(self) -> Iterator[int]:
        """Send the pieces in order, and after each give the number of runs that are on their way."""
        for number, (first, stop) in enumerate(self._pieces):
            if number:
                self._staged[number - 1].result()
            else:  # a small transfer wakes no thread
                _copy(self._copies[first:stop])
            start, end = self._starts[[first, stop]].tolist()
            (self._memory + start).copy_from_host_async(self._pinned.ptr + start, end - start, self._bus)
            yield stop

    def before_later_kernels(self) -> None:
        """Kernels launched from now on wait for what is on its way."""
        cupy.cuda.get_current_stream().wait_event(self._bus.record())


@cache
def _bus(device: int) -> Any:
    return cupy.cuda.Stream(non_blocking=True)


@cache
def _stagers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(STAGING_THREADS, usable_threads()))


def _memcpy(context: Any, destination: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), generate


memcpy: Callable[[int, int, int], None] = intrinsic(_memcpy)


@kernel
def _copy(copies: Array) -> None:
    """Compiled, so that the threads do not queue for the interpreter after each run."""
    for row in range(len(copies)):
        memcpy(copies[row, 0], copies[row, 1], copies[row, 2])
