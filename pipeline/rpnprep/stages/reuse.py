"""Reuse stored proposals row by row, so that the RPN runs only where it must.

A row serves again, from a shard's table or its spares, if all of these are unchanged:

- its variant's key;
- `input_digest`, of its picture or map file;
- `settings_digest`, of the model, the variant's sizes and the settings that move a proposal;
- the shard's generation, which --force and --shards raise.

Labels and classes are not among them. `shard.py` runs the RPN for the variants that have no such row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from rpnprep.config import Job
from rpnprep.geometry.variants import VariantKey, Variants
from rpnprep.kernels.interface import Proposals
from rpnprep.ops.grids import pad
from rpnprep.rpn.source import Source
from rpnprep.stages.fingerprints import row_facts
from rpnprep.store.columns import (
    BOX,
    ListColumn,
    from_table,
    join_columns,
    key_columns,
    keys_of,
    split_columns,
    to_table,
)
from rpnprep.store.files import digest
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import offsets_of

DIGEST_COLUMNS = ["image_id", "flipped", "short_side", "input_digest", "settings_digest"]
NO_BOXES = np.zeros((0, 4), np.float32)


class ProposalRow(NamedTuple):
    """One variant's proposals."""

    input_digest: str
    settings_digest: str
    boxes: Array = NO_BOXES
    scores: Array = NO_BOXES[:, 0]
    device: str = ""  # where a model made them, if that is known


class StoredProposals:
    """The rows that a shard has from earlier runs."""

    def __init__(self, rows: Iterable[tuple[VariantKey, ProposalRow]] = ()) -> None:
        self._rows: dict[tuple[VariantKey, str], dict[str, ProposalRow]] = {}
        for key, row in rows:
            self._rows.setdefault((key, row.settings_digest), {})[row.input_digest] = row

    def __bool__(self) -> bool:
        return bool(self._rows)

    def has(self, key: VariantKey, settings_digest: str) -> bool:
        return (key, settings_digest) in self._rows

    def find(
        self, key: VariantKey, settings_digest: str, input_digest: Callable[[VariantKey], str]
    ) -> ProposalRow | None:
        """`input_digest` may have to read a file, so it is called only if all else matches."""
        candidates = self._rows.get((key, settings_digest))
        return candidates.get(input_digest(key)) if candidates else None


def settings_digests(variants: Variants, job: Job, source: Source) -> list[str]:
    # Rows that a model made before deep pictures were stretched have the plain number, and do not serve.
    orientations = [each.orientation + 8 * (each.is_deep and source.is_model) for each in variants.row_images]
    return digests_for(job, source, orientations, variants.flipped, variants.resized, variants.scale)


def digests_for(
    job: Job, source: Source, orientations: list[int], flipped: Array, resized: Array, scales: Array
) -> list[str]:
    """For each variant, of all that decides its proposals besides its picture or map file."""
    shared = digest(row_facts(job, source))
    columns = (each.tolist() for each in (flipped, resized, pad(resized, job.image), scales))
    return [
        xxhash.xxh3_64_hexdigest(f"{shared} {own}".encode())
        for own in zip(orientations, *columns, strict=True)
    ]


def rows_of(table: pa.Table, device: str) -> Iterator[tuple[VariantKey, ProposalRow]]:
    """From a `proposals` table, or from only its DIGEST_COLUMNS."""
    columns = from_table(table)
    parts: list[list[Array]] = [[NO_BOXES] * len(table), [NO_BOXES[:, 0]] * len(table)]
    if "score" in columns and len(table):
        parts = [
            np.split(each.values, each.offsets[1:-1])
            for each in (join_columns(columns, BOX), columns["score"])
        ]
    rows = map(
        ProposalRow, columns["input_digest"], columns["settings_digest"], *parts, [device] * len(table)
    )
    return zip(keys_of(table), rows, strict=True)


def table_of(
    rows: Mapping[VariantKey, ProposalRow], best_ious: Callable[[Proposals], ListColumn] | None = None
) -> pa.Table:
    """A `proposals` table. Its `gt_best_iou` is `best_ious` of its boxes, or else empty."""
    offsets = offsets_of([len(row.scores) for row in rows.values()])
    boxes = np.concatenate([NO_BOXES, *(row.boxes for row in rows.values())])
    scores = np.concatenate([NO_BOXES[:, 0], *(row.scores for row in rows.values())])
    columns = {
        **key_columns(list(rows)),
        **split_columns(BOX, boxes, offsets),
        "score": ListColumn(scores, offsets),
        "gt_best_iou": best_ious(Proposals(boxes, scores, offsets))
        if best_ious
        else ListColumn([], np.zeros_like(offsets)),
        "input_digest": [row.input_digest for row in rows.values()],
        "settings_digest": [row.settings_digest for row in rows.values()],
    }
    return to_table("proposals", columns)


def devices_of(rows: Iterable[ProposalRow]) -> str:
    """Every device that a model made one of these on."""
    return ", ".join(sorted({name for row in rows for name in row.device.split(", ") if name}))
