"""One shard's Parquet file: its name, its encoding, and the stamp that says what it was made from."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from rpnprep import __version__
from rpnprep.errors import OutputError, is_machine_fault
from rpnprep.store.columns import schema
from rpnprep.store.location import Location
from rpnprep.store.tables import FORMAT_VERSION, STAGES, TABLES

ROW_GROUP_BYTES = 192 << 10  # decoded; the least that a shuffled reader must load for one row
FORMAT_1_STAMP = {"devices": {}, "generation": 0, "version": "0.1.0"}  # what such a stamp leaves unsaid
_NAME = re.compile(
    rf"({'|'.join(STAGES)})/shard-(\d{{5,}})\.parquet|problems/shard-(\d{{5,}})-(\w+)\.parquet"
)


class Damaged(OutputError):
    """A file is not what was written."""


class Stamp(NamedTuple):
    fingerprint: dict[str, Any]  # everything that the rows depend on
    counts: dict[str, int]  # what the summary adds up
    devices: dict[str, str]  # where the "kernels" and the "rpn" ran; format 1 has none
    generation: int = 0  # the shard's: see `manifest.Shard`
    format: int = FORMAT_VERSION
    version: str = __version__  # of the rpnprep that wrote it


class Receipt(NamedTuple):
    """What the manifest remembers of a file."""

    fingerprint: str  # its digest
    size: int
    checksum: str


def table_file(stage: str, shard: int) -> str:
    return f"{stage}/shard-{shard:05d}.parquet"


def problems_file(stage: str, shard: int) -> str:
    """Each stage has its own, so that redoing one stage leaves the others' problems alone."""
    return f"problems/shard-{shard:05d}-{stage}.parquet"


def has_problems_file(stage: str, stamp: Stamp) -> bool:
    """`images` always has one, so that an empty `problems` table still has its columns."""
    return stage == "images" or stamp.counts.get("problems", 0) > 0


def parse_name(name: str) -> tuple[str, int] | None:
    """The stage and shard of a file that is named as we name them."""
    match = _NAME.fullmatch(name)
    stage = match and (match[1] or match[4])
    return (stage, int(match[2] or match[3])) if match and stage in STAGES else None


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
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        data_page_version="1.0",  # fastparquet cannot read lists from the newer pages
        use_dictionary=False,
        column_encoding=_encodings(table.schema),
        write_statistics=["image_id"],
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        writer.write_table(table, row_group_size=max(ROW_GROUP_BYTES * len(table) // (table.nbytes + 1), 1))
        writer.add_key_value_metadata({"rpnprep": json.dumps(stamp._asdict())})
    return sink.getvalue()


def _encodings(columns: pa.Schema) -> dict[str, str]:
    """Ascending indices shrink as differences. Spark 3.5 and fastparquet cannot read BYTE_STREAM_SPLIT."""
    ascending = (name for name in columns.names if name.endswith(("_index", "_rank")))
    return {f"{name}.list.element": "DELTA_BINARY_PACKED" for name in ascending}


class ShardFile:
    """An open file whose footer is sound. Raises FileNotFoundError, or Damaged here or on reading."""

    def __init__(self, location: Location, name: str, content: bytes | None = None, table: str = "") -> None:
        """`table` is needed for a file outside its table's folder."""
        self._label = f"{location.label}/{name}"
        source = location.open(name) if content is None else pa.BufferReader(content)
        with self._diagnosed():
            self._parquet = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
            stored = FORMAT_1_STAMP | json.loads(self._parquet.metadata.metadata[b"rpnprep"])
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
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            if is_machine_fault(error):
                raise OutputError(f"cannot read {self._label}: {error}") from error
            cause = "it has no stamp of ours" if isinstance(error, KeyError | TypeError) else str(error)
            raise Damaged(f"{self._label} is damaged: {' '.join(cause.split())}") from None


def is_foreign(location: Location, name: str) -> bool:
    """Whether someone else wrote this: it has another name, or is sound Parquet without our stamp."""
    if parse_name(name) is None:
        return True
    try:
        return b"rpnprep" not in (pq.read_metadata(location.open(name)).metadata or {})
    except (OSError, ValueError, pa.ArrowException):
        return False
