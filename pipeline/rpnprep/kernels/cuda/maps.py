"""Tell the kernels where a batch's RPN maps lie, after uploading those that are on the host."""

from collections.abc import Sequence

import cupy
import numpy as np

from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.interface import Array, DeviceArray, LevelMaps

FIELDS = 7  # of a `Maps` struct: the scores' address and 2 strides, then the deltas' address and 3 strides
STRIDES = [1, 2, 4, 5, 6]


def locate(maps: Sequence[Sequence[LevelMaps]]) -> tuple[Array, list[DeviceArray]]:
    """A `Maps` struct for each image and level, and the arrays to keep while those are in use."""
    arrays = [array for image in maps for level in image for array in level]
    on_host = [number for number, array in enumerate(arrays) if isinstance(array, np.ndarray)]
    for number, array in zip(on_host, _upload_as_they_lie([arrays[n] for n in on_host]), strict=True):
        arrays[number] = array
    arrays = [cupy.asarray(array, np.float32) for array in arrays]  # copies only from another GPU

    fields = [field for array in arrays for field in (array.data.ptr, *array.strides)]
    table = np.array(fields, np.int64).reshape(-1, FIELDS)
    table[:, STRIDES] //= np.dtype(np.float32).itemsize
    return table, arrays


def _upload_as_they_lie(arrays: list[Array]) -> list[DeviceArray]:
    """A channels-first map keeps its cells last in memory: transposing it on the host would be slow."""
    turns = [int(array.strides[0] < array.strides[-1]) for array in arrays]
    uploaded = upload(*((_roll_axes(array, n), np.float32) for array, n in zip(arrays, turns, strict=True)))
    return [_roll_axes(array, -n) for array, n in zip(uploaded, turns, strict=True)]


def _roll_axes(array: DeviceArray, by: int) -> DeviceArray:
    axes = (0, 1, 2)[: array.ndim]
    return array.transpose(axes[by:] + axes[:by]) if by else array
