"""One shard's Parquet file: its name, its encoding, and the stamp that says what it was made from."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from rpnprep.datasets.problems import Problem
from rpnprep.errors import OutputError, is_machine_fault
from rpnprep.store.columns import from_table, schema
from rpnprep.store.location import Location
from rpnprep.store.tables import FORMAT_VERSION, TABLES, VARIANT_TABLES
from rpnprep.version import __version__

ROW_GROUP_BYTES = 192 << 10  # decoded; the least that a shuffled reader must load for one row
FORMAT_1_STAMP = {"devices": {}, "generation": 0, "version": "0.1.0"}  # what such a stamp leaves unsaid
_NAME = re.compile(
    rf"({'|'.join(VARIANT_TABLES)})/shard-(\d{{5,}})\.parquet|problems/shard-(\d{{5,}})-(\w+)\.parquet"
)


class Damaged(OutputError):
    """A file is not what was written."""


class Counts(NamedTuple):
    """What a summary adds up, so that it need not read the rows."""

    rows: int = 0
    problems: int = 0
    model_errors: int = 0  # of those
    images: int = 0  # these two only for `images`
    objects: int = 0
    recall_objects: int = 0  # these three only for `proposals`: the objects that are not difficult,
    recalled_at_50: int = 0  # and how many of them have a proposal at that IoU, in percent
    recalled_at_70: int = 0

    @property
    def recall(self) -> dict[str, float]:
        """By IoU; empty if there are no objects."""
        recalled = {"0.5": self.recalled_at_50, "0.7": self.recalled_at_70}
        return {iou: count / self.recall_objects for iou, count in recalled.items() if self.recall_objects}


class Stamp(NamedTuple):
    fingerprint: dict[str, Any]  # everything that the rows depend on
    counts: Counts
    devices: dict[str, str]  # where the "kernels" and the "rpn" ran; format 1 has none
    generation: int = 0  # the shard's: see `manifest.Shard`
    format: int = FORMAT_VERSION
    version: str = __version__  # of the rpnprep that wrote it


class Receipt(NamedTuple):
    """What the manifest remembers of a file."""

    fingerprint: str  # its digest
    size: int
    checksum: str

    def same_bytes(self, content: bytes) -> bool:
        return (self.size, self.checksum) == (len(content), checksum(content))

    def same_inputs(self, stamp: Stamp) -> bool:
        """Whether a file was made from the same inputs and settings."""
        return self.fingerprint == digest(stamp.fingerprint)


def table_file(stage: str, shard: int) -> str:
    return f"{stage}/shard-{shard:05d}.parquet"


def problems_file(stage: str, shard: int) -> str:
    """Each stage has its own, so that redoing one stage leaves the others' problems alone."""
    return f"problems/shard-{shard:05d}-{stage}.parquet"


def has_problems_file(stage: str, stamp: Stamp) -> bool:
    """`images` always has one, so that an empty `problems` table still has its columns."""
    return stage == "images" or stamp.counts.problems > 0


def parse_name(name: str) -> tuple[str, int] | None:
    """The stage and shard of a file that is named as we name them."""
    match = _NAME.fullmatch(name)
    stage = match and (match[1] or match[4])
    return (stage, int(match[2] or match[3])) if match and stage in VARIANT_TABLES else None


def list_files(location: Location) -> dict[str, int]:
    """Everything in the tables' folders, ours or not, with its size."""
    return {name: size for table in TABLES for name, size in location.sizes(table).items()}


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def checksum(content: bytes | pa.Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def receipt_for(content: bytes | pa.Buffer, stamp: Stamp) -> Receipt:
    return Receipt(digest(stamp.fingerprint), len(content), checksum(content))


def encode(table: pa.Table, stamp: Stamp) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    group_rows = max(ROW_GROUP_BYTES * len(table) // (table.nbytes + 1), 1)
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        data_page_version="1.0",  # fastparquet cannot read lists from the newer pages
        data_page_size=1 << 30,  # one page for each column of a row group
        use_dictionary=False,
        column_encoding=_encodings(table, group_rows),
        write_statistics=["image_id"],
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        writer.write_table(table, row_group_size=group_rows)
        writer.add_key_value_metadata(
            {"rpnprep": json.dumps(stamp._asdict() | {"counts": stamp.counts._asdict()})}
        )
    return sink.getvalue()


def _encodings(table: pa.Table, group_rows: int) -> dict[str, str]:
    """Anchor indices ascend, and take half the space as differences.

    fastparquet crashes on a page of differences that has no value. It cannot read BYTE_STREAM_SPLIT, and nor
    can Spark 3.5.
    """
    indices = from_table(table.select([name for name in table.column_names if name.endswith("_index")]))
    group_edges = [*range(0, len(table), group_rows), len(table)]
    return {
        f"{name}.list.element": "DELTA_BINARY_PACKED"
        for name, column in indices.items()
        if np.diff(column.offsets[group_edges]).all()
    }


class ShardFile:
    """An open file whose footer is sound. Raises FileNotFoundError, or Damaged here or on reading."""

    def __init__(
        self, location: Location, name: str, content: bytes | pa.NativeFile | None = None, table: str = ""
    ) -> None:
        """`table` is needed for a file outside its table's folder."""
        self._label = f"{location.label}/{name}"
        source = pa.BufferReader(content) if isinstance(content, bytes) else content or location.open(name)
        with self._diagnosed():
            self._parquet = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
            stored = FORMAT_1_STAMP | json.loads(self._parquet.metadata.metadata[b"rpnprep"])
            stored["counts"] = Counts(*(stored["counts"].get(field, 0) for field in Counts._fields))
            self.stamp = Stamp(*(stored[field] for field in Stamp._fields))
            expected = schema(table or name.partition("/")[0], self.stamp.format)
            if self.stamp.format > FORMAT_VERSION or not self._parquet.schema_arrow.equals(expected):
                raise ValueError("its format or columns are not its table's")
            self.columns: list[str] = expected.names

    def read(self, columns: list[str] | None = None, group: int | None = None) -> pa.Table:
        """All rows, or one row group's."""
        with self._diagnosed():
            if group is None:
                return self._parquet.read(columns, use_threads=False)
            return self._parquet.read_row_group(group, columns, use_threads=False)

    def batches(self, groups: int) -> Iterator[pa.Table]:
        """All rows, this many row groups at a time."""
        every = range(self._parquet.num_row_groups)
        for first in every[::groups]:
            with self._diagnosed():
                table = self._parquet.read_row_groups(every[first : first + groups], use_threads=False)
            yield table

    @property
    def group_rows(self) -> int:
        """Rows in every row group but the last."""
        return self._parquet.metadata.row_group(0).num_rows

    @property
    def rows(self) -> int:
        return self._parquet.metadata.num_rows

    @contextmanager
    def _diagnosed(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
            if is_machine_fault(error):
                raise OutputError(f"cannot read {self._label}: {error}") from error
            cause = (
                "it has no stamp of ours"
                if isinstance(error, KeyError | TypeError | AttributeError)
                else str(error)
            )
            raise Damaged(f"{self._label} is damaged: {' '.join(cause.split())}") from None


@contextmanager
def fetched(location: Location, name: str, receipt: Receipt, scratch: Path) -> Iterator[ShardFile]:
    """The very bytes of `receipt`, held in the local file `scratch` and not in memory. Raises Damaged."""
    running = xxhash.xxh3_64()
    with scratch.open("wb") as local:
        for piece in location.pieces(name):
            running.update(piece)
            local.write(piece)
    if running.hexdigest() != receipt.checksum:
        raise Damaged(f"{location.label}/{name} is damaged: its checksum has changed")
    with pa.OSFile(str(scratch)) as content:
        yield ShardFile(location, name, content)


def read_problems(location: Location, stage: str, shard: int) -> list[Problem]:
    return [Problem(**row) for row in ShardFile(location, problems_file(stage, shard)).read().to_pylist()]


def is_foreign(location: Location, name: str) -> bool:
    """Whether someone else wrote this: it has another name, or is sound Parquet without our stamp."""
    if parse_name(name) is None:
        return True
    try:
        return b"rpnprep" not in (pq.read_metadata(location.open(name)).metadata or {})
    except (OSError, ValueError, pa.ArrowException):
        return False
