"""`export`: proposals as the files that Detectron2 and MMDetection train from, or as COCO results.

Boxes are written as they are read, a shard at a time.
"""

import os
from pathlib import Path

from rpnprep.api.exporting.coco_results import write_coco
from rpnprep.api.exporting.images import ExportedImages
from rpnprep.api.exporting.pickles import write_detectron2, write_mmdet
from rpnprep.api.results import ExportResult
from rpnprep.errors import UsageError
from rpnprep.reader import Reader
from rpnprep.store.saving import check_destination, saving

# Each writer returns the ids of the images that it wrote.
WRITERS = {
    "detectron2": (write_detectron2, "pkl"),
    "mmdet": (write_mmdet, "pkl"),
    "coco": (write_coco, "json"),
}


def export_proposals(
    reader: Reader, format: str, to: str | os.PathLike[str] | None, short_side: int | None
) -> ExportResult:
    if format not in WRITERS:
        raise UsageError(f"the format must be one of {', '.join(WRITERS)}, not {format!r}")
    write, suffix = WRITERS[format]
    file = Path(to or f"proposals-{format}.{suffix}").expanduser()
    if "proposals" not in reader.tables:
        raise UsageError("this output has no proposals, because it was made without an RPN")
    check_destination(file)
    images = ExportedImages(reader, reader.job.image.stored_side(short_side))
    with saving(file) as stream:
        written = write(images, stream)
    empty = sum(image_id not in images.with_proposals for image_id in written)
    return ExportResult(str(file), len(written), empty, len(images.pictures) - len(written))
