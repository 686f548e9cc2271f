"""The stand-in's `cupy.ndarray`. As in CuPy, it neither turns into a NumPy array nor mixes with one."""

import weakref
from types import SimpleNamespace

import numpy as np

from tests.host_cuda import memory

# (address, dtype) -> the memory's owner, for every address that was asked of an array still in use
addresses = weakref.WeakValueDictionary()

METHODS = (
    "all any argmax argmin argsort astype clip copy cumsum fill flatten item max mean min nonzero prod ravel "
    "repeat reshape round squeeze sum swapaxes take tolist transpose view"
)
UNARY = "abs bool float int invert len neg pos"
COMPARISONS = "eq ge gt le lt ne"
ARITHMETIC = "add and floordiv lshift mod mul or pow rshift sub truediv xor"


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype=float, memptr=None):
        shape, dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        if dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {dtype}")
        memptr = memptr or memory.alloc(int(np.prod(shape)) * dtype.itemsize)
        self._values = np.ndarray(shape, dtype, memptr.following)

    @property
    def data(self):
        values = self._values
        addresses[values.ctypes.data, values.dtype] = values if values.base is None else values.base
        return SimpleNamespace(ptr=values.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def get(self):
        memory.stream.synchronize()
        return self._values.copy()

    def set(self, values):
        np.copyto(self._values, values, casting="no")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return on_device(ufunc)(*inputs, **keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, arguments, keywords):
        return on_device(function)(*arguments, **keywords)

    def __getitem__(self, index):
        return wrap(self._values[_unwrap(index, allow_host=True)])

    def __setitem__(self, index, value):
        self._values[_unwrap(index, allow_host=True)] = _unwrap(value)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return repr(self._values)


def wrap(result):
    """NumPy's result as CuPy would give it: even a single number stays on the device."""
    if isinstance(result, np.ndarray | np.generic):
        array = ndarray.__new__(ndarray)
        array._values = np.asarray(result)
        return array
    return type(result)(map(wrap, result)) if type(result) in (tuple, list) else result


def _unwrap(value, allow_host=False):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and value.ndim and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(_unwrap(each, allow_host) for each in value)
    return value


def on_device(function):
    """A NumPy function, made to take and return device arrays."""

    def call(*arguments, **keywords):
        with np.errstate(all="ignore"):
            return wrap(
                function(*_unwrap(arguments), **{key: _unwrap(each) for key, each in keywords.items()})
            )

    return call


def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray):
        return wrap(np.asarray(values._values, dtype, order))
    values = np.asarray(values, dtype)
    array = ndarray(values.shape, values.dtype)
    array._values[...] = values
    return array


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def zeros(shape, dtype=float):
    array = ndarray(shape, dtype)
    array.fill(0)
    return array


def _define_members():
    for name in ("T", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
        setattr(ndarray, name, property(lambda self, name=name: wrap(getattr(self._values, name))))
    operators = [*UNARY.split(), *COMPARISONS.split()]
    operators += [side + name for name in ARITHMETIC.split() for side in ("", "r", "i")]
    for name in [*METHODS.split(), *(f"__{name}__" for name in operators)]:
        setattr(ndarray, name, on_device(getattr(np.ndarray, name)))


_define_members()
