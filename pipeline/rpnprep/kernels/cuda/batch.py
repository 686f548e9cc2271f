"""What `upload` needs to know of the interface's records, and their form on the device."""

from typing import Any, NamedTuple

import numpy as np

from rpnprep.kernels.interface import PLANE, Grids, GroundTruth
from rpnprep.support.arrays import DeviceArray


class DeviceGrids(NamedTuple):
    base: DeviceArray
    planes: DeviceArray
    shapes: int


def grid_arrays(grids: Grids) -> list[tuple[DeviceArray, Any]]:
    """The arrays of `DeviceGrids`, with their dtypes."""
    return [(grids.base, np.float32), (np.ascontiguousarray(grids.planes, PLANE).view(np.int32), np.int32)]


def ground_truth_arrays(ground_truth: GroundTruth) -> list[tuple[DeviceArray, Any]]:
    """The arrays of `GroundTruth`, with their dtypes."""
    return list(zip(ground_truth, (np.float32, np.bool_, np.int64, np.float32, np.int64), strict=True))
