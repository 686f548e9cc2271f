"""The hot loops, once for the CPU and once for CUDA, behind `interface.Kernels`."""

from functools import cache

from rpnprep.kernels.interface import Kernels


@cache
def kernels_for(device: str) -> Kernels:
    """This process's kernels for "cpu" or "cuda"."""
    if device == "cuda":
        from rpnprep.kernels import cuda

        return cuda.start()
    from rpnprep.kernels.cpu import CpuKernels

    return CpuKernels()
