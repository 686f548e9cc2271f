"""Tell the kernels where a batch's RPN maps lie, after uploading those that are on the host."""

from collections.abc import Sequence

import cupy
import numpy as np

from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.interface import Array, DeviceArray, LevelMaps

FLOAT_BYTES = 4


def locate(maps: Sequence[Sequence[LevelMaps]]) -> tuple[Array, list[DeviceArray]]:
    """A `Maps` struct for each image and level, and the arrays to keep while those are in use."""
    arrays = [array for image in maps for level in image for array in level]
    # A channels-first map is uploaded with its cells last, as it lies: transposing it would be slow.
    on_host = {n: _cells_last(array) for n, array in enumerate(arrays) if isinstance(array, np.ndarray)}
    views = (np.moveaxis(arrays[n], 0, -1) if moved else arrays[n] for n, moved in on_host.items())
    uploaded = dict(zip(on_host, upload(*((view, np.float32) for view in views)), strict=True))

    fields = []
    for number, array in enumerate(arrays):
        arrays[number] = array = uploaded[number] if number in uploaded else cupy.asarray(array, np.float32)
        strides = array.strides
        fields += array.data.ptr, *((strides[-1], *strides[:-1]) if on_host.get(number) else strides)
    table = np.array(fields, np.int64).reshape(-1, 7)
    table[:, [1, 2, 4, 5, 6]] //= FLOAT_BYTES
    return table, arrays


def _cells_last(array: Array) -> bool:
    return bool(array.strides[0] < array.strides[-1])
