"""A shard file's rows, decoded into a local file from which any one is read in microseconds.

Parquet gives no less than a row group, and that only once its footer has been parsed. A copy is a table of
offsets and then entries: first the rows' keys, then each row. An entry is a checksum and a MessagePack value.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from rpnprep.store.files import Receipt
from rpnprep.support.arrays import Array

LAYOUT = 1  # in each copy's name, and raised with any change to what a copy holds
NAME = re.compile("[0-9a-f]{32}")  # as `copy_name` gives them
KEYS = -1  # the entry before row 0
TOUCH_SECONDS = 600  # a copy's modification time says when it was last read, to within this
_WORD = 8  # bytes in an offset or a checksum


def copy_name(receipt: Receipt) -> str:
    """After the user and the file's bytes, so a copy is never stale, wherever its output moves."""
    return xxhash.xxh3_128_hexdigest(repr((LAYOUT, os.getuid(), *receipt)).encode())


def write_copy(path: Path, keys: bytes, rows: Iterable[dict[str, Any]], count: int) -> int:
    """Write the `count` rows, and give the copy's size."""
    encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
    path.touch(0o600)  # the output may be private, and the cache not
    with path.open("wb", buffering=1 << 20) as file:
        offsets = [file.seek(_WORD * (count + 2))]
        for number, value in enumerate(chain([keys], rows), KEYS):
            packed = encoder.encode(value)
            offsets.append(
                offsets[-1] + file.write(_checksum(path.name, number, packed)) + file.write(packed)
            )
        file.seek(0)
        file.write(np.array(offsets, "<u8").tobytes())
    return offsets[-1]


def read_entry(folder: str, name: str, number: int) -> Any:
    """A row, or `KEYS`. None if the copy is absent, or damaged, which also removes it."""
    path = f"{folder}/{name}"
    try:
        # Not mapped, which would count as this process's memory, nor kept open, as there are thousands.
        file = os.open(path, os.O_RDONLY)
        try:
            status = os.fstat(file)
            bounds = os.pread(file, 2 * _WORD, _WORD * (number - KEYS))
            start, stop = int.from_bytes(bounds[:_WORD], "little"), int.from_bytes(bounds[_WORD:], "little")
            entry = memoryview(os.pread(file, stop - start, start) if start < stop <= status.st_size else b"")
        finally:
            os.close(file)
        if entry[:_WORD] != _checksum(name, number, entry[_WORD:]):
            os.unlink(path)
            return None
        if time.time() - status.st_mtime > TOUCH_SECONDS:
            with suppress(OSError):  # a copy on a read-only disk still serves
                os.utime(path)
    except OSError:
        return None
    return _DECODER.decode(entry[_WORD:])


def _checksum(name: str, number: int, packed: bytes | memoryview) -> bytes:
    """It covers the entry's place too, so that a sound entry of another row or file does not pass."""
    return xxhash.xxh3_64_digest(packed, seed=xxhash.xxh3_64_intdigest(f"{name}/{number}".encode()))


def _pack_array(cell: Array) -> msgspec.msgpack.Ext:
    data = msgspec.msgpack.encode(cell.tolist()) if cell.dtype == object else cell.tobytes()
    return msgspec.msgpack.Ext(ord(cell.dtype.char), data)


def _unpack_array(code: int, data: memoryview) -> Array:
    if code == ord("O"):
        return np.array(msgspec.msgpack.decode(data), object)
    return np.frombuffer(bytes(data), chr(code))  # `bytes` aligns it


_DECODER = msgspec.msgpack.Decoder(ext_hook=_unpack_array)
