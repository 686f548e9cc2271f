"""Move arrays to and from the device, many in one copy, through CuPy's pool of pinned memory."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any, ParamSpec, TypeVar

import cupy
import numpy as np

from rpnprep.support.arrays import Array, DeviceArray

ALIGNMENT = 16  # a box is loaded with one instruction
OUT_OF_MEMORY = 2  # the status in both CUDA's runtime and its driver

Spec = tuple[tuple[int, ...], Any]  # shape and dtype
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Packed:
    """Device arrays that lie side by side in one allocation. They start uninitialised."""

    def __init__(self, *specs: Spec) -> None:
        self._specs = specs
        sizes = (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in specs)
        self._starts = [0, *accumulate(int(size + -size % ALIGNMENT) for size in sizes)]
        self._size = max(self._starts[-1], ALIGNMENT)
        self._memory = cupy.cuda.alloc(self._size)
        self.arrays: list[DeviceArray] = [
            cupy.ndarray(shape, dtype, self._memory + start)
            for (shape, dtype), start in zip(specs, self._starts, strict=False)
        ]

    def clear(self) -> None:
        self._memory.memset_async(0, self._size)

    def download(self) -> list[Array]:
        """The arrays, once all work before has finished. They stay in pinned memory, which saves a copy."""
        pinned = cupy.cuda.alloc_pinned_memory(self._size)
        self._memory.copy_to_host_async(pinned.ptr, self._size)
        cupy.cuda.get_current_stream().synchronize()
        return self._views(pinned)

    def fill(self, values: Sequence[Array]) -> None:
        pinned = cupy.cuda.alloc_pinned_memory(self._size)
        for view, value in zip(self._views(pinned), values, strict=True):
            view[...] = value
        self._memory.copy_from_host_async(pinned.ptr, self._size)
        cupy.cuda.get_current_stream().synchronize()  # before the pool lends the pinned memory again

    def _views(self, pinned: Any) -> list[Array]:
        buffer = np.frombuffer(pinned, np.uint8, self._size)
        return [
            np.ndarray(shape, dtype, buffer, start)
            for (shape, dtype), start in zip(self._specs, self._starts, strict=False)
        ]


def upload(*arrays: tuple[DeviceArray, Any]) -> list[DeviceArray]:
    """Each (array, dtype) as an aligned, C-ordered device array. Those on the host go in one copy."""
    on_host = [(array, dtype) for array, dtype in arrays if isinstance(array, np.ndarray)]
    uploaded = []
    if on_host:
        packed = Packed(*((array.shape, dtype) for array, dtype in on_host))
        packed.fill([array for array, _ in on_host])
        uploaded = packed.arrays[::-1]
    return [uploaded.pop() if isinstance(each[0], np.ndarray) else _aligned(*each) for each in arrays]


def _aligned(array: DeviceArray, dtype: Any) -> DeviceArray:
    array = cupy.asarray(array, dtype, order="C")
    return array.copy() if array.data.ptr % ALIGNMENT else array


def reporting_memory_errors(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make every way of running out of memory a MemoryError, raised with the pools emptied."""

    @wraps(function)
    def reporting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            if error.status != OUT_OF_MEMORY:
                raise
            cause = str(error)
        except MemoryError as error:
            cause = str(error)
        # Only here, with the traceback gone, are the failed call's arrays back in the pools.
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        raise MemoryError(f"the CUDA kernels ran out of memory: {cause}")

    return reporting
