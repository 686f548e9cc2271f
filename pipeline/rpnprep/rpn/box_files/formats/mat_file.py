"""Go through a variable of a MATLAB file, cell by cell. SciPy's `loadmat` would hold it whole.

The file is a header and then elements, each a type, a size and its data. A variable is a matrix element,
often within a compressed one; it holds elements for its flags, shape and name, and then for its values.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from rpnprep.rpn.box_files.formats import BadFile

HEADER_BYTES = 128
MAX_ELEMENT_BYTES = 1 << 30
MATRIX, COMPRESSED = 14, 15  # types of element
NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
UTF8, WIDE_TEXT = 16, {17: "u2", 18: "u4"}
CELL, CHAR, NUMERIC = 1, 4, range(6, 16)  # classes of matrix


class _Inflated(io.RawIOBase):
    def __init__(self, file: IO[bytes], end: int) -> None:
        self._file = file
        self._end = end
        self._zlib = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not (data or self._zlib.eof):
            packed = self._zlib.unconsumed_tail or self._file.read(
                min(self._end - self._file.tell(), 1 << 16)
            )
            data = self._zlib.decompress(packed, len(buffer))
            if not packed:
                break
        buffer[: len(data)] = data
        return len(data)


class _Head(NamedTuple):
    kind: int
    shape: tuple[int, ...]
    name: str


class _Elements(NamedTuple):
    stream: IO[bytes]
    order: str  # of bytes: < or >

    def take(self, size: int) -> bytes:
        if size > MAX_ELEMENT_BYTES or len(data := self.stream.read(size)) < size:
            raise BadFile("it is damaged or cut short")
        return data

    def tag(self) -> tuple[int, int]:
        return struct.unpack(f"{self.order}II", self.take(8))

    def element(self) -> tuple[int, bytes]:
        (kind,) = struct.unpack(f"{self.order}I", self.take(4))
        if kind >> 16:  # a small one has its size beside its type, and its data in place of the size
            return kind & 0xFFFF, self.take(4)[: kind >> 16]
        (size,) = struct.unpack(f"{self.order}I", self.take(4))
        return kind, self.take(size + -size % 8)[:size]

    def numbers(self) -> Any:
        kind, data = self.element()
        if kind == UTF8:
            return np.array(list(map(ord, data.decode())), int)
        return np.frombuffer(data, self.order + (NUMBERS | WIDE_TEXT)[kind])

    def head(self) -> _Head:
        kind = int(self.numbers()[0]) & 0xFF
        if kind not in (CELL, CHAR, *NUMERIC):
            return _Head(kind, (), "")
        return _Head(kind, tuple(self.numbers().tolist()), self.element()[1].decode("latin1"))

    def values(self, head: _Head) -> Any:
        """An array of numbers, or a list of the rows of a text."""
        if head.kind not in (CHAR, *NUMERIC):
            raise BadFile("a cell holds something else than numbers or text")
        values = self.numbers().reshape(head.shape, order="F")
        return ["".join(map(chr, row)) for row in values.tolist()] if head.kind == CHAR else values

    def items(self, head: _Head) -> Iterator[Any]:
        if head.kind != CELL:
            values = self.values(head)
            yield from values if head.kind == CHAR or values.ndim > 2 else values.ravel().tolist()
            return
        for _ in range(math.prod(head.shape)):
            values = self.values(self.head()) if self.tag()[1] else np.zeros(0)
            yield "".join(values) if isinstance(values, list) else values


def items(path: Path, *names: str) -> Iterator[Any]:
    """Each cell, row of text, number or plane of the first variable with one of `names`, if there is one."""
    with path.open("rb") as file:
        outer = _Elements(file, _byte_order(file.read(HEADER_BYTES)))
        try:
            while file.peek(1):
                kind, size = outer.tag()
                end = file.tell() + size
                inner = (
                    outer._replace(stream=io.BufferedReader(_Inflated(file, end)))
                    if kind == COMPRESSED
                    else outer
                )
                if (inner.tag()[0] if kind == COMPRESSED else kind) != MATRIX:
                    raise BadFile("it is damaged")
                if (head := inner.head()).name in names:
                    yield from inner.items(head)
                    if kind == COMPRESSED and inner.stream.read(1):  # the checksum is tested at the end
                        raise BadFile("it is damaged")
                    return
                file.seek(end)
        except (zlib.error, ValueError, TypeError, LookupError, OverflowError) as error:
            raise BadFile(f"it is damaged ({type(error).__name__}: {error!s:.100})") from None


def _byte_order(header: bytes) -> str:
    if order := {b"\0\1IM": "<", b"\1\0MI": ">"}.get(header[-4:]):
        return order
    raise BadFile(
        "it is not a MATLAB file of version 5 to 7.2; save it with -v7, not -v7.3, or with scipy.io.savemat"
    )
