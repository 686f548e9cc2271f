"""Compile a .cu file on first use, and launch its kernels on CuPy's current stream."""

import os
from functools import cache
from typing import Any

import cupy
import numpy as np

from rpnprep.kernels.cuda.source import OPTIONS, THREADS, source
from rpnprep.support.arrays import Array

MAX_GRID_Y = 65_535


class Module:
    """One .cu file. `real` is the precision of its IoU."""

    def __init__(self, name: str, real: type[np.generic] = np.float32) -> None:
        self._file = name, "double" if real is np.float64 else "float"

    def launch(self, kernel: str, grid: tuple[int, int], *arguments: Any, threads: int = THREADS) -> None:
        """Arguments are CuPy arrays, NumPy scalars, ints (as int32) and named tuples (as structs)."""
        if all(grid):  # CuPy would make an empty grid one block
            _kernel(*self._file, kernel)(grid, (threads,), tuple(map(argument, arguments)))


@cache
def _kernel(name: str, real: str, kernel: str) -> Any:
    try:
        return cupy.RawModule(code=source(name, real), options=OPTIONS).get_function(kernel)
    except OSError as error:  # a failed write names no file
        folder = os.environ.get("CUPY_CACHE_DIR", "~/.cupy")
        raise OSError(f"{name} cannot be compiled into CuPy's cache, {folder}: {error}") from error


def blocks(items: int, per_block: int = THREADS) -> int:
    return -(-int(items) // per_block)


def grid_for(owners: int, items: int, per_block: int = THREADS) -> tuple[int, int]:
    """The grid for FOR_EACH_ITEM: images or lists, of which the largest has this many items."""
    return owners, min(blocks(items, per_block), MAX_GRID_Y)


def argument(value: Any) -> Any:
    """What CuPy takes for a value. A struct holds bare addresses: keep its tuple until it is launched."""
    if isinstance(value, tuple):
        layout, fields = _struct(value)
        record: Array = np.array([fields], _dtype(layout))
        # CuPy passes a NumPy array of one element by value. Describing named fields would slow each launch.
        return record.view(f"V{record.itemsize}")
    return np.int32(value) if type(value) is int else value


def _struct(value: Any) -> tuple[Any, Any]:
    """A value's C layout, and its numbers."""
    if isinstance(value, tuple):
        layouts, fields = zip(*map(_struct, value), strict=True)
        return (type(value), layouts), fields
    if isinstance(value, cupy.ndarray):
        return np.uintp, value.data.ptr
    return np.int32 if type(value) is int else type(value), value


@cache
def _dtype(layout: Any) -> np.dtype[Any]:
    if not isinstance(layout, tuple):
        return np.dtype(layout)
    kind, members = layout
    return np.dtype(list(zip(kind._fields, map(_dtype, members), strict=True)), align=True)
