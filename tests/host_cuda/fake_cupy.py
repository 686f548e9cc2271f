"""What `import cupy` gives on a machine without a GPU, while the `cupy` fixture is in use."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from tests.host_cuda import memory
from tests.host_cuda.arrays import asarray, asnumpy, empty, ndarray, on_device, zeros
from tests.host_cuda.module import RawModule

__all__ = ["RawModule", "asarray", "asnumpy", "empty", "ndarray", "zeros"]
__version__ = "host stand-in"

NUMPY_FUNCTIONS = (
    "arange ascontiguousarray broadcast_to clip concatenate full hstack isfinite maximum minimum ones sqrt "
    "stack vstack where zeros_like"
)

cuda = SimpleNamespace(
    Device=lambda number: nullcontext(),
    Stream=memory.Stream,
    alloc=memory.alloc,
    alloc_pinned_memory=memory.alloc_pinned_memory,
    get_current_stream=lambda: memory.stream,
    driver=SimpleNamespace(CUDADriverError=memory.CUDADriverError),
    runtime=SimpleNamespace(
        CUDARuntimeError=memory.CUDARuntimeError,
        deviceSynchronize=memory.stream.synchronize,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"host stand-in"},
        memGetInfo=lambda: (1 << 36, 1 << 36),
    ),
)


def get_default_memory_pool():
    return memory.device_pool


def get_default_pinned_memory_pool():
    return memory.pinned_pool


def __getattr__(name):
    if name not in NUMPY_FUNCTIONS.split():
        raise AttributeError(f"the stand-in has no cupy.{name}")
    return on_device(getattr(np, name))
