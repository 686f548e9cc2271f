"""The kernels in CUDA C, through CuPy. Importing this package does not import CuPy."""

from rpnprep.errors import RpnprepError
from rpnprep.kernels.interface import Kernels


def count_gpus() -> int:
    """How many GPUs this process can use."""
    return _find_gpus()[0]


def why_no_gpu() -> str:
    """Why `count_gpus` is 0, as a clause for a message; empty if it is not."""
    return _find_gpus()[1]


def _find_gpus() -> tuple[int, str]:
    try:
        import cupy

        count = int(cupy.cuda.runtime.getDeviceCount())
    except Exception as error:  # a broken installation can fail in any way, and the CPU must still work
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return 0, "CuPy is not installed; install rpnprep[cuda12] or rpnprep[cuda13], to match the driver"
        return 0, f"CuPy finds no NVIDIA driver or GPU that it can use ({' '.join(str(error).split())})"
    return count, "" if count else "the NVIDIA driver reports no GPU"


def start() -> Kernels:
    """The kernels, once they have given a known answer. Each file is compiled when it is first needed."""
    if reason := why_no_gpu():
        raise RpnprepError(f"cannot use CUDA: {reason}")
    from rpnprep.kernels.cuda.known_answer import check
    from rpnprep.kernels.cuda.table import CudaKernels

    kernels = CudaKernels()
    check(kernels)
    return kernels
