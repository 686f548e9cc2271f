"""Single rows out of an output's files, in any order and in bounded memory."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from rpnprep.errors import OutputError
from rpnprep.geometry.variants import VariantKey
from rpnprep.store import files
from rpnprep.store.columns import ListColumn, from_table, keys_of
from rpnprep.store.files import ShardFile
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.tables import KEY

Row = dict[str, Any]  # list cells are read-only arrays
Value = TypeVar("Value")

CACHE_BYTES = 256 << 20  # of decoded row groups, in each process
OPEN_FILES = 192
ROW_BYTES = 400  # what Python objects add to a decoded row, roughly


class _Recent:
    """Keeps the most recently used values, up to a total cost."""

    def __init__(self, budget: int) -> None:
        self._spare = budget
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable, load: Callable[[], tuple[Value, int]]) -> Value:
        if key in self._items:
            self._items.move_to_end(key)
        else:
            self._items[key] = load()
            self._spare -= self._items[key][1]
            while self._spare < 0 and len(self._items) > 1:
                self._spare += self._items.popitem(last=False)[1][1]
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
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._files = _Recent(OPEN_FILES)
        self._decoded = _Recent(CACHE_BYTES)

    def row(self, stage: str, shard: int, number: int) -> Row:
        """Row `number` of one shard's file."""
        group, place = divmod(number, self._cached((stage, shard), lambda: self._group_rows(stage, shard)))
        columns = self._cached((stage, shard, group), lambda: self._load_group(stage, shard, group))
        return {
            name: cells.values[cells.offsets[place] : cells.offsets[place + 1]]
            if type(cells) is ListColumn
            else cells[place]
            for name, cells in columns.items()
        }

    def find(self, stage: str, shard: int, key: VariantKey) -> int | None:
        """The number of the row with this key."""
        return self._cached((stage, shard, "keys"), lambda: self._load_keys(stage, shard)).get(key)

    def _cached(self, key: Hashable, load: Callable[[], tuple[Value, int]]) -> Value:
        if self._process != os.getpid():
            self._start_caches()
        with self._lock:
            return self._decoded.get(key, load)

    def _group_rows(self, stage: str, shard: int) -> tuple[int, int]:
        return self._file(stage, shard).group_rows, ROW_BYTES

    def _load_group(self, stage: str, shard: int, group: int) -> tuple[dict[str, Any], int]:
        table = self._file(stage, shard).read(group=group)
        return from_table(table), table.get_total_buffer_size() + ROW_BYTES * (len(table) + table.num_columns)

    def _load_keys(self, stage: str, shard: int) -> tuple[dict[VariantKey, int], int]:
        keys = keys_of(self._file(stage, shard).read([column.name for column in KEY]))
        return {key: number for number, key in enumerate(keys)}, ROW_BYTES * (len(keys) + 1)

    def _file(self, stage: str, shard: int) -> ShardFile:
        name = files.table_file(stage, shard)
        return self._files.get(name, lambda: (self._open(name), 1))

    def _open(self, name: str) -> ShardFile:
        try:
            file = ShardFile(self._location, name)
            if self._manifest.files[name].same_inputs(file.stamp):
                return file
        except FileNotFoundError:
            pass
        raise OutputError(f"{self._location.label} is mixed: {name} has changed since the output was opened")
