"""NumPy to Arrow and back, through buffers.

`pyarrow.array` and `to_numpy` would do, but each imports pandas, which takes a third of a second in
the driver and in every worker.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rpnprep.store.tables import FORMAT_VERSION, KEY, TABLES
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import offsets_of

BOX = ("x1", "y1", "x2", "y2")
DELTAS = ("dx", "dy", "dw", "dh")


class ListColumn(NamedTuple):
    """The lists of all rows, end to end: row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any  # an array, or for `to_table` a list too
    offsets: Array


@cache
def schema(table: str, version: int = FORMAT_VERSION) -> pa.Schema:
    fields = []
    for column in (each for each in TABLES[table] if each.since <= version):
        kind = pa.type_for_alias(column.type.strip("[]?"))
        if column.type.startswith("["):
            kind = pa.list_(pa.field("element", kind, nullable=False))
        fields.append(pa.field(column.name, kind, nullable=column.type.endswith("?")))
    return pa.schema(fields)


def split_columns(
    names: Sequence[str], values: Array, offsets: Array, prefix: str = ""
) -> dict[str, ListColumn]:
    """(R, 4) values as four list columns."""
    return {prefix + name: ListColumn(values[:, column], offsets) for column, name in enumerate(names)}


def join_columns(columns: Mapping[str, Any], names: Sequence[str], prefix: str = "") -> ListColumn:
    """The inverse of `split_columns`."""
    parts = [columns[prefix + name] for name in names]
    return ListColumn(np.stack([part.values for part in parts], axis=1), parts[0].offsets)


def key_columns(keys: Sequence[tuple[Any, ...]]) -> dict[str, list[Any]]:
    return {column.name: [key[place] for key in keys] for place, column in enumerate(KEY)}


def keys_of(table: pa.Table) -> list[Any]:
    return list(zip(*(table[column.name].to_pylist() for column in KEY), strict=True))


def to_table(table: str, columns: Mapping[str, Any]) -> pa.Table:
    """Each column is `ListColumn`, an array, or a Python list in which None is null."""
    arrays = [_to_arrow(columns[field.name], field.type) for field in schema(table)]
    return pa.Table.from_arrays(arrays, schema=schema(table))


def empty_table(table: str) -> pa.Table:
    return pa.Table.from_batches([], schema(table))


def from_table(table: pa.Table) -> dict[str, Any]:
    """List columns as read-only `ListColumn`, the others as Python lists."""
    columns: dict[str, Any] = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if not pa.types.is_list(chunks.type):
            columns[name] = chunks.to_pylist()
        elif len(chunks) == 0:
            columns[name] = ListColumn(np.zeros(0, _dtype(chunks.type.value_type)), np.zeros(1, np.int64))
        else:
            lists = chunks.chunk(0) if chunks.num_chunks == 1 else pa.concat_arrays(chunks.chunks)
            offsets = _to_numpy(lists.offsets).astype(np.int64)
            columns[name] = ListColumn(
                _to_numpy(lists.values)[offsets[0] : offsets[-1]], offsets - offsets[0]
            )
    return columns


def shortest_decimals(values: Array) -> Array:
    """Each float32 as the float64 with its shortest digits: 0.1, not 0.10000000149. NumPy is slower."""
    return _to_numpy(_to_arrow(values, pa.float32()).cast(pa.string()).cast(pa.float64()))


@cache
def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    if kind == pa.string():
        return np.dtype(object)
    return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind))


def _to_arrow(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, ListColumn):
        offsets = _to_arrow(values.offsets, pa.int32())
        return pa.ListArray.from_arrays(offsets, _to_arrow(values.values, kind.value_type), type=kind)
    valid = None
    if isinstance(values, list) and None in values:
        valid = _bits([value is not None for value in values])
        values = [value or ("" if kind == pa.string() else 0) for value in values]
    if kind == pa.string():
        encoded = [value.encode(errors="backslashreplace") for value in values]
        buffers = [offsets_of(list(map(len, encoded))).astype(np.int32), b"".join(encoded)]
    else:
        buffers = [_bits(values) if kind == pa.bool_() else np.ascontiguousarray(values, _dtype(kind))]
    return pa.Array.from_buffers(kind, len(values), [valid, *map(pa.py_buffer, buffers)])


def _bits(flags: Any) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


def _to_numpy(array: pa.Array) -> Array:
    if array.type == pa.string():
        return np.array(array.to_pylist(), object)
    data = array.buffers()[1] or b""
    if array.type == pa.bool_():
        values = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").view(bool)
    else:
        values = np.frombuffer(data, _dtype(array.type), array.offset + len(array))
    values.flags.writeable = False
    return values[array.offset : array.offset + len(array)]
