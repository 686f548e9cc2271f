"""The stand-in's `cupy.RawModule`. It refuses launches that a GPU would refuse, or silently get wrong."""

import ctypes
import json
import os
import random
from functools import cache

import numpy as np

from tests.host_cuda import arrays, build

MAX_GRID = 2**31 - 1, 65_535, 65_535
MAX_THREADS, WARP = 1024, 32

_orders = random.Random()


def seed_thread_orders(name):
    """Make the orders of the launches that follow depend only on `name` and HOST_CUDA_SEED."""
    _orders.seed(f"{os.environ.get('HOST_CUDA_SEED', 0)} {name}")


class RawModule:
    def __init__(self, *, code, options=()):
        if "--fmad=false" not in options:
            raise ValueError("the stand-in cannot fuse multiplies and adds, as the GPU then would")
        self._library = _load(code)

    def get_function(self, name):
        return RawKernel(self._library, name)


@cache
def _load(code):
    return ctypes.PyDLL(build.library(code))  # holds the GIL: the scheduler has one set of fibers


class RawKernel:
    def __init__(self, library, name):
        self._name, self._launch, signature = name, library[f"launch_{name}"], library[f"signature_of_{name}"]
        self._launch.restype = signature.restype = ctypes.c_char_p
        self._max_threads, *self._parameters = json.loads(signature())

    def __call__(self, grid, block, args):
        self._check_launch(grid, block, args)
        values = [
            _by_value(value, parameter, f"argument {number} of {self._name}")
            for number, (value, parameter) in enumerate(zip(args, self._parameters, strict=True))
        ]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        grid, block = ((ctypes.c_uint * 3)(*(*sizes, 1, 1)[:3]) for sizes in (grid, block))
        if failure := self._launch(pointers, grid, block, ctypes.c_uint64(_orders.getrandbits(64))):
            raise RuntimeError(f"{self._name}: {failure.decode()}")

    def _check_launch(self, grid, block, args):
        if not isinstance(grid, tuple) or not isinstance(block, tuple):
            raise TypeError("the grid and the block must be tuples")
        if not all(0 < size <= most for size, most in zip(grid, MAX_GRID, strict=False)):
            raise ValueError(f"{self._name} cannot be launched on a grid of {grid}")
        if len(block) != 1 or block[0] % WARP or not 0 < block[0] <= min(self._max_threads, MAX_THREADS):
            raise ValueError(f"{self._name} cannot be launched with a block of {block}")
        if len(args) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, not {len(args)}")


def _by_value(value, parameter, where):
    """The bytes that CuPy would pass, once they are known to be what the kernel expects."""
    if isinstance(value, arrays.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError(f"{where} is not contiguous")
        if parameter["kind"] != "pointer":
            raise TypeError(f"{where} is an array, but the kernel takes no pointer there")
        _check_address(value.data.ptr, parameter["target"], where, value.dtype)
        return np.array(value.data.ptr, np.uintp)
    if parameter["kind"] == "pointer":
        raise TypeError(f"{where} must be a device array, not {type(value).__name__}")
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError(f"{where} is a host array")
    value = np.asarray(value)  # as in CuPy, Python's numbers have 64 bits
    record = value.base if value.dtype.kind == "V" and not value.dtype.names else value
    _check(record.reshape(()), parameter, where)
    return value


def _check(value, declared, where):
    if declared["kind"] == "struct":
        layout = [(name, value.dtype.fields[name][1]) for name in value.dtype.names or ()]
        expected = [(name, offset) for name, offset, _ in declared["members"]]
        if (layout, value.itemsize) != (expected, declared["size"]):
            raise TypeError(
                f"{where} has {layout} in {value.itemsize} bytes, not {expected} in {declared['size']}"
            )
        for name, _, member in declared["members"]:
            _check(value[name], member, f"{name} of {where}")
    elif declared["kind"] == "pointer" and value.dtype == np.uintp:
        _check_address(int(value), declared["target"], where)
    elif declared["kind"] == "pointer" or value.dtype != _element(declared):
        raise TypeError(
            f"{where} is {value.dtype}, but the kernel takes {declared['kind']}{declared['size']}"
        )


def _check_address(address, target, where, dtype=None):
    wanted = _element(target)
    if (address, wanted) not in arrays.addresses or (dtype is not None and dtype != wanted):
        raise TypeError(f"{where} does not point to a living device array of {wanted}")
    if address % target["alignment"]:
        raise TypeError(f"{where} is not aligned to {target['alignment']} bytes")


def _element(declared):
    """The dtype of an array that holds this type: for a struct, that of its first number."""
    if declared["kind"] == "struct":
        return _element(declared["members"][0][2])
    return np.dtype(np.int64 if declared["kind"] == "pointer" else f"{declared['kind']}{declared['size']}")
