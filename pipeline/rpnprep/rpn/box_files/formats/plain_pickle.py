"""Load a pickle of arrays and plain values, without running anything that it names.

Every name that is allowed stands for a function or class of this module. The bytes of large arrays wait in
a temporary file, so memory grows with the number of arrays, not with their size.
"""

import os
import pickle
import re
import struct
from collections.abc import Callable
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np

from rpnprep.errors import blame_input
from rpnprep.rpn.box_files.formats import BadFile

PARKED_BYTES = 512  # and more


class _Parked(NamedTuple):
    file: IO[bytes]
    start: int
    size: int


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes | _Parked:
    """Old protocols hold bytes as Latin-1 text."""
    if isinstance(data, _Parked):
        return data
    return data.encode("latin1") if isinstance(data, str) else memoryview(data).tobytes()


class _Dtype:
    def __init__(self, code: str, *flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code


class _Array:
    """Takes the arguments of `numpy.ndarray`."""

    def __init__(self, shape: Any, dtype: Any, data: Any = b"", order: Any = "C") -> None:
        self.parts = shape, dtype, data, order

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.parts = shape, dtype, data, "F" if fortran else "C"

    def load(self) -> Any:
        """An array of objects becomes a list."""
        shape, dtype, data, order = self.parts
        if isinstance(data, list):
            return np.fromiter(data, object, len(data)).reshape(shape).tolist()
        code = dtype.code if isinstance(dtype, _Dtype) else dtype
        if not re.fullmatch(r"[<>|=]?[biufSU]\d+", code):
            raise BadFile(f"it holds an array of the type {code!r:.40}, not of numbers or text")
        if isinstance(data := _bytes(data), _Parked):
            data = os.pread(data.file.fileno(), data.size, data.start)
        return np.frombuffer(data, code).reshape(shape, order=order)


class _Fields(dict[str, Any]):
    """For mmengine's InstanceData."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda kind, shape, dtype: _Array(shape, dtype),
    "numpy.core.multiarray.scalar": lambda dtype, data: _Array((), dtype, data).load().item(),
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: _Array(shape, dtype, data, order),
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    **{f"builtins.{name}": lambda items=(): list(items) for name in ("list", "set", "frozenset")},
    **{name: lambda items=(): dict(items) for name in ("builtins.dict", "collections.OrderedDict")},
    "collections.defaultdict": lambda factory=None: {},
    "builtins.object": lambda: None,
    "copyreg._reconstructor": lambda kind, base, state: kind(),
    "mmengine.structures.instance_data.InstanceData": _Fields,
    "detectron2.structures.boxes.BoxMode": lambda number: number,
}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg", "numpy._core": "numpy.core"}
_STRINGS = (
    *(pickle.STRING, pickle.BINSTRING, pickle.UNICODE, pickle.BINUNICODE, pickle.BINUNICODE8),
    *(pickle.BINBYTES, pickle.BINBYTES8),
)


class _Unpickler(pickle._Unpickler):
    """The one in Python, since the one in C keeps all that it has read."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: IO[bytes], parking: IO[bytes]) -> None:
        super().__init__(_Bounded(file), encoding="latin1")
        self._parking = parking

    def find_class(self, module: str, name: str) -> Any:
        module = re.sub(r"^(__builtin__|copy_reg|numpy\._core)", lambda old: _RENAMED[old[0]], module)
        if stand_in := _STAND_INS.get(f"{module}.{name}"):
            return stand_in
        advice = "save each tensor as `.cpu().numpy()`" if module.startswith("torch") else "save only those"
        raise BadFile(
            f"it holds {f'{module}.{name}':.100}, which could run code as it loads. "
            f"NumPy arrays and plain values are read: {advice}, with pickle.dump"
        )

    def _build(self) -> None:
        state = self.stack.pop()
        if type(self.stack[-1]) not in (_Array, _Dtype, _Fields):
            raise ValueError("it gives a state to what has none")
        self.stack[-1].__setstate__(state)

    def _bytearray(self) -> None:
        self.stack.append(self.read(*struct.unpack("<Q", self.read(8))))
        self._park()

    def _string(self, opcode: int) -> None:
        pickle._Unpickler.dispatch[opcode](self)  # type: ignore[arg-type]
        self._park()

    def _park(self) -> None:
        if len(value := self.stack[-1]) >= PARKED_BYTES:
            data = value.encode("latin1", "replace") if isinstance(value, str) else value
            self.stack[-1] = _Parked(self._parking, self._parking.tell(), len(data))
            self._parking.write(data)

    dispatch.update({pickle.BUILD[0]: _build, pickle.BYTEARRAY8[0]: _bytearray})
    dispatch.update({code[0]: lambda self, opcode=code[0]: self._string(opcode) for code in _STRINGS})  # type: ignore[misc]


class _Bounded:
    """A damaged length asks for no more memory than the file could fill."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read = file.read
        self._size = os.fstat(file.fileno()).st_size
        self.readline = file.readline

    def read(self, size: int) -> bytes:
        if size > self._size or len(data := self._read(size)) < size:
            raise EOFError("it ends too soon")
        return data


def load(file: IO[bytes], parking: IO[bytes]) -> Any:
    """Pass each part of the result through `value`, while `parking` is open."""

    def unpickle() -> Any:
        content = _Unpickler(file, parking).load()
        if file.read(1):
            raise BadFile(
                "more follows its first pickle; save it all with one pickle.dump, not with torch.save"
            )
        parking.flush()
        return content

    return _explained(unpickle)


def value(part: Any) -> Any:
    """The array that `part` stands for, or else `part` itself."""
    return _explained(part.load) if isinstance(part, _Array) else part


def _explained(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except (BadFile, OSError):
        raise
    except Exception as error:  # a damaged pickle may raise anything
        blame_input(error, "the pickle")
        raise BadFile(f"it is damaged, or not a pickle ({type(error).__name__}: {error!s:.100})") from None
