"""The hot loops, once for the CPU and once for CUDA, behind `interface.Kernels`.

Numba and CuPy are imported only when their kernels are first asked for.
"""

from functools import cache
from typing import TYPE_CHECKING

from rpnprep.kernels.interface import Kernels

if TYPE_CHECKING:
    from rpnprep.kernels.cpu import CpuKernels


@cache
def cpu_kernels() -> "CpuKernels":
    from rpnprep.kernels.cpu import CpuKernels

    return CpuKernels()


@cache
def kernels_for(device: str) -> Kernels:
    """This process's kernels for "cpu" or "cuda"."""
    if device == "cuda":
        from rpnprep.kernels import cuda

        return cuda.start()
    return cpu_kernels()
