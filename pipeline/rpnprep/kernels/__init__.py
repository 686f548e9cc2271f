"""The hot loops, once for the CPU and once for CUDA, behind `interface.Kernels`."""

import math
from functools import cache

import numpy as np

from rpnprep.kernels.interface import Array, DeviceArray, Kernels


@cache
def kernels_for(device: str) -> Kernels:
    """This process's kernels for "cpu" or "cuda"."""
    if device == "cuda":
        from rpnprep.kernels import cuda

        return cuda.start()
    from rpnprep.kernels.cpu import CpuKernels

    return CpuKernels()


def to_host(array: DeviceArray) -> Array:
    """A NumPy array, from that, a CuPy array or nested lists."""
    return array.get() if hasattr(array, "get") else np.asarray(array)


def all_finite(array: DeviceArray) -> DeviceArray:
    """A bool. For a CuPy array it stays on the device, which is not waited for."""
    if isinstance(array, np.ndarray):
        flat = array.ravel("K")
        if math.isfinite(np.vdot(flat, flat)):  # quicker, and wrong only where the squares overflow
            return np.True_
    return np.isfinite(array).all()
