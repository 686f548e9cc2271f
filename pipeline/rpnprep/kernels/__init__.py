"""The hot loops, once for the CPU and once for CUDA, behind `interface.Kernels`."""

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
