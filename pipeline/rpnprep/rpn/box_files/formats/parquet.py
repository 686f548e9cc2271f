"""Parquet, as a file or a folder of them: a row for each box, or a row of lists for each image."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rpnprep.config import Job
from rpnprep.config.proposal_file import Corners
from rpnprep.errors import blame_input
from rpnprep.rpn.box_files.formats import NO_SCORE, BadFile, Batch, as_key
from rpnprep.support.arrays import Array

# Names count in any letter case and without underscores, and the first that the file has is taken.
ID_COLUMNS = "image_id", "img_id", "file_name", "image", "id"
SCORE_COLUMNS = "score", "scores", "confidence", "conf", "objectness"
BOX_COLUMNS: dict[tuple[str, ...], Corners] = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("x", "y", "w", "h"): "xywh",
    ("x", "y", "width", "height"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("bbox",): "xywh",
    ("box",): "xyxy",
    ("boxes",): "xyxy",
    ("bboxes",): "xyxy",
}
BOX_ROWS, IMAGE_ROWS = 1 << 17, 64  # in a batch


def _parts(path: Path) -> list[Path]:
    """As Arrow and Spark do, this skips names that start with a dot or an underscore."""
    return sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]


def read(path: Path, job: Job) -> Iterator[Batch]:
    for part in _parts(path):
        try:
            with pq.ParquetFile(
                part, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
            ) as file:
                yield from _batches(file)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            blame_input(error, str(part))
            which = f"{part.name} is " if part != path else ""
            raise BadFile(f"{which}not readable as Parquet of numbers: {error!s:.200}") from None


def _batches(file: pq.ParquetFile) -> Iterator[Batch]:
    schema = file.schema_arrow
    spelled = {_plain(name): name for name in schema.names}

    def first(choices: Sequence[Sequence[str]]) -> Sequence[str]:
        return next((names for names in choices if all(_plain(name) in spelled for name in names)), ())

    id_name, score_name = (first([[name] for name in names]) for names in (ID_COLUMNS, SCORE_COLUMNS))
    box_names = first(list(BOX_COLUMNS))
    if first([("flipped", "short_side")]):
        raise BadFile(
            "it is a table of an output, in resized pixels; `rpnprep export` writes those boxes out"
        )
    if not (id_name and box_names):
        found = ", ".join(schema.names)
        raise BadFile(f"it needs the columns image_id, x1, y1, x2 and y2, and has {found:.200}")
    names = [spelled[_plain(name)] for name in (*id_name, *box_names, *score_name)]
    if len(set(schema.names)) < len(schema.names):
        raise BadFile("two of its columns have the same name")

    by_image = _depth(schema.field(names[1]).type) > (len(box_names) == 1)
    for batch in file.iter_batches(IMAGE_ROWS if by_image else BOX_ROWS, columns=names, use_threads=False):
        ids, *columns = (batch.column(name) for name in names)
        ids = pc.dictionary_encode(ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids)
        if ids.null_count:
            raise BadFile(f"a row has no {names[0]}")
        keys = list(map(as_key, ids.dictionary.to_pylist()))
        image = ids.indices.to_numpy()
        if by_image:
            counts = [_lengths(column) for column in columns]
            if any(not np.array_equal(each, counts[0]) for each in counts):
                raise BadFile(f"within a row, the lists {', '.join(names[1:])} differ in length")
            image, columns = image.repeat(counts[0]), [column.flatten() for column in columns]
        scores = _numbers(columns.pop(), NO_SCORE) if score_name else np.full(len(image), NO_SCORE)
        if len(columns) == 1 and (_lengths(columns[0]) != 4).any():
            raise BadFile(f"a {names[1]} is not a list of four numbers")
        numbers = [_numbers(each.flatten() if len(columns) == 1 else each, np.nan) for each in columns]
        boxes = np.stack(numbers, axis=1).reshape(-1, 4)
        yield Batch(keys, image, boxes, scores, BOX_COLUMNS[tuple(box_names)], by_image)


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "")


def _depth(kind: Any) -> int:
    """Of lists within lists."""
    return 1 + _depth(kind.value_type) if hasattr(kind, "value_field") else 0


def _lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _numbers(values: pa.Array, null: float) -> Array:
    return values.cast(pa.float64(), safe=False).fill_null(null).to_numpy()
