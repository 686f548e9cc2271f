"""The array types, and the few operations in which NumPy and CuPy differ."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DeviceArray = Any  # a NumPy array, or a CuPy array on a GPU
Real = Any  # np.float32 or np.float64


def on_gpu(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: DeviceArray) -> Array:
    """A NumPy array, from a CuPy array or from anything that NumPy can read."""
    return array.get() if on_gpu(array) else np.asarray(array)


def all_finite(array: DeviceArray) -> DeviceArray:
    """A bool. For a CuPy array it stays on the device, which is not waited for."""
    if isinstance(array, np.ndarray):
        flat = array.ravel("K")
        if math.isfinite(np.vdot(flat, flat)):  # quicker, and wrong only where the squares overflow
            return np.True_
    return np.isfinite(array).all()
