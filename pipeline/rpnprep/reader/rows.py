"""Single rows out of an output's files, in any order and in bounded memory.

Rows come from decoded row groups in memory. Once those no longer fit, a file that is read out of order is
copied to the local disk (`row_copy`), where every process finds it. A pass in order copies nothing.
"""

import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from rpnprep.errors import OutputError
from rpnprep.geometry.variants import VariantKey
from rpnprep.reader.copy_space import CopySpace
from rpnprep.reader.row_copy import KEYS, copy_name, read_entry, write_copy
from rpnprep.store import files
from rpnprep.store.columns import ListColumn, from_table, keys_of
from rpnprep.store.files import Damaged, ShardFile, fetched
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.tables import KEY

Row = dict[str, Any]  # list cells are read-only arrays
Value = TypeVar("Value")

CACHE_BYTES = 12 << 20  # of decoded row groups, in each process
DISKLESS_BYTES = 256 << 20  # instead, once the disk has no room for a copy
KEY_BYTES = 16 << 20  # of the files' keys
OPEN_FILES = 4  # a parsed footer can take a megabyte
DISKLESS_FILES = 192
ROW_BYTES = 400  # what Python objects add to a decoded row, roughly
STEPS_BACK = 2  # in one file, before it counts as read out of order
GROUPS_AT_ONCE = 4  # decoded together for a copy
_DIGEST = 16  # bytes that stand for a key


class _Recent:
    """Keeps the most recently used values, up to a total cost."""

    def __init__(self, budget: int) -> None:
        self.has_overflowed = False
        self._budget = budget
        self._spent = 0
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def widen(self, budget: int) -> None:
        self._budget = budget

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable, load: Callable[[], tuple[Value, int]]) -> Value:
        if key in self._items:
            self._items.move_to_end(key)
        else:
            self._items[key] = load()
            self._spent += self._items[key][1]
            while self._spent > self._budget and len(self._items) > 1:
                self._spent -= self._items.popitem(last=False)[1][1]
                self.has_overflowed = True
        return self._items[key][0]


class Rows:
    """Safe to share among threads, to pickle and to inherit by a fork: each process has its own caches."""

    def __init__(self, location: Location, manifest: Manifest) -> None:
        self._location = location
        self._manifest = manifest
        self._start_caches()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._location, self._manifest)

    def _start_caches(self) -> None:
        self._lock = threading.RLock()
        self._files = _Recent(OPEN_FILES)
        self._decoded = _Recent(CACHE_BYTES)
        self._keys = _Recent(KEY_BYTES)
        self._space = CopySpace()
        self._copy_names: dict[str, str] = {}
        self._group_rows: dict[str, int] = {}
        self._last_group: dict[str, int] = {}
        self._steps_back: Counter[str] = Counter()
        self._unlike_receipt: set[str] = set()
        self._process = os.getpid()

    def row(self, stage: str, shard: int, number: int) -> Row:
        """Row `number` of one shard's file."""
        name = files.table_file(stage, shard)
        with self._own_lock():
            in_memory = name in self._group_rows and (name, number // self._group_rows[name]) in self._decoded
            if not in_memory and (row := self._from_copy(name, number)):
                return row
            if name not in self._group_rows:
                self._group_rows[name] = self._file(name).group_rows
            group, place = divmod(number, self._group_rows[name])
            return _row_of(self._decoded.get((name, group), lambda: self._load_group(name, group)), place)

    def find(self, stage: str, shard: int, key: VariantKey) -> int | None:
        """The number of the row with this key."""
        name = files.table_file(stage, shard)
        with self._own_lock():
            start = self._keys.get(name, lambda: self._load_keys(name)).find(_digest(key))
        return None if start < 0 else start // _DIGEST

    def keyed(self, stage: str, shard: int, key: VariantKey) -> Row | None:
        """The row with this key, in a table that need not have one for every variant."""
        if (number := self.find(stage, shard, key)) is None:
            return None
        # A file that was made again from the same inputs has more rows if its model now raised less often.
        with suppress(IndexError):
            row = self.row(stage, shard, number)
            if key_of(row) == key:
                return row
        raise self._changed(files.table_file(stage, shard))

    def _own_lock(self) -> threading.RLock:
        if self._process != os.getpid():
            self._start_caches()
        return self._lock

    def _load_group(self, name: str, group: int) -> tuple[dict[str, Any], int]:
        table = self._file(name).read(group=group)
        if self._decoded.has_overflowed and group <= self._last_group.get(name, -1):
            self._steps_back[name] += 1
            if self._steps_back[name] >= STEPS_BACK:
                self._copy(name)
        self._last_group[name] = group
        return from_table(table), table.get_total_buffer_size() + ROW_BYTES * (len(table) + table.num_columns)

    def _load_keys(self, name: str) -> tuple[bytes, int]:
        keys = self._from_copy(name, KEYS) or _key_digests(self._file(name))
        return keys, len(keys) + ROW_BYTES

    def _from_copy(self, name: str, number: int) -> Any:
        folder = self._space.folder
        return folder and read_entry(folder, self._copy_name(name), number)

    def _copy_name(self, name: str) -> str:
        if name not in self._copy_names:
            self._copy_names[name] = copy_name(self._manifest.files[name])
        return self._copy_names[name]

    def _copy(self, name: str) -> None:
        if not self._space.has_room():
            self._decoded.widen(DISKLESS_BYTES)
            self._files.widen(DISKLESS_FILES)
        elif name not in self._unlike_receipt:
            try:
                self._space.add(self._copy_name(name), lambda path: self._write_copy(name, path))
            except Damaged:  # or made again; either way, its pages are checked as they are read
                self._unlike_receipt.add(name)

    def _write_copy(self, name: str, path: Path) -> int:
        with fetched(self._location, name, self._manifest.files[name], path.with_name("source")) as file:
            return write_copy(path, _key_digests(file), _all_rows(file), file.rows)

    def _file(self, name: str) -> ShardFile:
        return self._files.get(name, lambda: (self._open(name), 1))

    def _open(self, name: str) -> ShardFile:
        try:
            file = ShardFile(self._location, name)
            if self._manifest.files[name].same_inputs(file.stamp):
                return file
        except FileNotFoundError:
            pass
        raise self._changed(name)

    def _changed(self, name: str) -> OutputError:
        return OutputError(f"{self._location.label} is mixed: {name} has changed since the output was opened")


def key_of(row: Row) -> VariantKey:
    return row["image_id"], row["flipped"], row["short_side"]


def _row_of(columns: dict[str, Any], place: int) -> Row:
    return {
        name: cells.values[cells.offsets[place] : cells.offsets[place + 1]]
        if type(cells) is ListColumn
        else cells[place]
        for name, cells in columns.items()
    }


def _all_rows(file: ShardFile) -> Iterator[Row]:
    for table in file.batches(GROUPS_AT_ONCE):
        columns = from_table(table)
        yield from (_row_of(columns, place) for place in range(len(table)))


def _key_digests(file: ShardFile) -> bytes:
    """A twentieth of the memory of the keys themselves."""
    return b"".join(map(_digest, keys_of(file.read([column.name for column in KEY]))))


def _digest(key: VariantKey) -> bytes:
    return xxhash.xxh3_128_digest("{}/{}/{}".format(*key).encode(errors="surrogatepass"))
