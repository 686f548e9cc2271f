"""The kernels in CUDA C, through CuPy. Importing this package does not import CuPy."""

import ctypes
import os
import sys

from rpnprep.errors import RpnprepError
from rpnprep.kernels.interface import Kernels
from rpnprep.support.cache import shelter_library_caches


def count_gpus() -> int:
    """How many GPUs this process can use."""
    return _find_gpus()[0]


def why_no_gpu() -> str:
    """Why `count_gpus` is 0, as a clause for a message; empty if it is not."""
    return _find_gpus()[1]


def card_name() -> str:
    import cupy

    runtime = cupy.cuda.runtime
    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()


def free_bytes() -> int:
    """On this process's card."""
    import cupy

    return cupy.cuda.runtime.memGetInfo()[0]


def held_bytes() -> int:
    """What this process's CuPy and PyTorch have taken from the card. Both keep their peak."""
    import cupy

    torch = sys.modules.get("torch")
    return cupy.get_default_memory_pool().total_bytes() + (torch.cuda.memory_reserved() if torch else 0)


def has_context() -> bool:
    """Whether any library in this process has begun to compute on a GPU. Asking begins nothing."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    count = ctypes.c_int()
    flags = ctypes.c_uint()
    active = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))  # stays 0 if nothing has started the driver
    for device in range(count.value):
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active:
            return True
    return False


def _find_gpus() -> tuple[int, str]:
    shelter_library_caches()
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
