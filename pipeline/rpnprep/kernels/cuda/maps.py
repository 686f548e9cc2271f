"""Tell the kernels where a batch's RPN maps lie on the device, and when."""

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from rpnprep.kernels.cuda.staging import Transfer
from rpnprep.kernels.interface import LevelMaps
from rpnprep.kernels.jit import kernel
from rpnprep.support.arrays import Array, DeviceArray

# A `Maps` struct is the scores' address and 2 strides, then the deltas' address and 3 strides.
FIELDS = 7
ADDRESSES = [0, 3]
STRIDES = [1, 2, 4, 5, 6]
FLOAT_BYTES = 4
PART_BYTES = 32 << 20  # the kernels start on this much of a batch while the rest is on its way


class DeviceMaps:
    """Maps that are read where they are."""

    def __init__(self, levels: list[LevelMaps]) -> None:
        # `asarray` copies only from the host or another GPU.
        self._arrays: list[DeviceArray] = [cupy.asarray(each, np.float32) for pair in levels for each in pair]
        fields = [field for array in self._arrays for field in (array.data.ptr, *array.strides)]
        self.table = np.array(fields, np.int64).reshape(-1, FIELDS)
        self.table[:, STRIDES] //= FLOAT_BYTES

    def deliver(self, work_on: Callable[[slice], None]) -> None:
        work_on(slice(0, len(self.table)))


class HostMaps:
    """Each array goes up as it lies, from its lowest byte to its highest, so the host rearranges nothing."""

    def __init__(self, levels: list[LevelMaps], planes: Array) -> None:
        self.table = table = np.empty((len(levels), FIELDS), np.int64)
        for row, (scores, deltas) in enumerate(levels):
            _describe(scores, deltas, table, row)
        for row in np.flatnonzero((table[:, STRIDES] % FLOAT_BYTES).any(axis=1)).tolist():  # packed records
            levels[row] = scores, deltas = LevelMaps(*map(np.ascontiguousarray, levels[row]))
            _describe(scores, deltas, table, row)
        self._levels = levels

        cells = (planes["rows"] * planes["cols"]).ravel()
        shapes = planes["per_cell"].ravel()
        reach = table[:, STRIDES] * (np.stack([cells, shapes, cells, shapes, np.full_like(cells, 4)], 1) - 1)
        below, span = (np.add.reduceat(each, [0, 2], axis=1) for each in (-reach.clip(max=0), abs(reach)))
        sizes = (span + FLOAT_BYTES) * (cells > 0)[:, None]
        self._transfer = Transfer((table[:, ADDRESSES] - below).ravel(), sizes.ravel())
        table[:, ADDRESSES] = self._transfer.destinations.reshape(-1, 2) + below
        table[:, STRIDES] //= FLOAT_BYTES
        self._bytes = sizes.sum(axis=1)

    def deliver(self, work_on: Callable[[slice], None]) -> None:
        """Call `work_on` with one run of lists after another, as each is sent."""
        done = 0
        with self._transfer as transfer:
            for arrays_sent in transfer.progress():
                part = slice(done, arrays_sent // 2)
                if part.stop == len(self.table) or self._bytes[part].sum() >= PART_BYTES:
                    transfer.before_later_kernels()
                    work_on(part)
                    done = part.stop


def locate(maps: Sequence[Sequence[LevelMaps]], planes: Array) -> DeviceMaps | HostMaps:
    """Keep the result until the kernels are done. `planes` has the first of each image and level."""
    levels = [level for image in maps for level in image]
    on_host = levels and all(isinstance(array, np.ndarray) for level in levels for array in level)
    return HostMaps(levels, planes) if on_host else DeviceMaps(levels)


@kernel
def _describe(scores: Array, deltas: Array, table: Array, row: int) -> None:
    """Compiled, because NumPy takes microseconds to give an address."""
    table[row, 0] = scores.ctypes.data
    table[row, 3] = deltas.ctypes.data
    table[row, 1], table[row, 2] = scores.strides
    table[row, 4], table[row, 5], table[row, 6] = deltas.strides
