"""Computed proposals that are in no table: an unfinished shard's, a split one's, or format 1's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from rpnprep.geometry.variants import VariantKey
from rpnprep.stages.reuse import DIGEST_COLUMNS, ProposalRow, devices_of, rows_of, table_of
from rpnprep.store import files
from rpnprep.store.files import Damaged, ShardFile, Stamp
from rpnprep.store.location import PRIVATE, Location

SPARES = f"{PRIVATE}/spare"


def list_spares(location: Location, shard: int) -> list[str]:
    return sorted(location.sizes(f"{SPARES}/{shard}"))


def save_spare(
    location: Location, shard: int, generation: int, rows: Mapping[VariantKey, ProposalRow]
) -> str:
    """Returns its name. Any worker may write one: a row is used only if its digests match."""
    content = files.encode(
        table_of(rows), Stamp({}, files.Counts(), {"rpn": devices_of(rows.values())}, generation)
    )
    name = f"{SPARES}/{shard}/{files.checksum(content)}.parquet"
    location.write(name, content)
    return name


def stored_rows(
    location: Location, shard: int, generation: int, with_boxes: bool = True
) -> Iterator[tuple[VariantKey, ProposalRow]]:
    """From the shard's table and its spares, less what is damaged or was forced to be redone."""
    for name in files.table_file("proposals", shard), *list_spares(location, shard):
        with suppress(FileNotFoundError, Damaged):
            file = ShardFile(location, name, location.read(name) if with_boxes else None, "proposals")
            if file.stamp.generation == generation and "input_digest" in file.columns:
                table = file.read(None if with_boxes else DIGEST_COLUMNS)
                yield from rows_of(table, file.stamp.devices.get("rpn", ""))
