"""`export`: proposals as the files that Detectron2 and MMDetection train from."""

import io
import os
import pickle
import posixpath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpnprep.api.results import ExportResult
from rpnprep.config import Job
from rpnprep.datasets.formats import coco
from rpnprep.errors import UsageError
from rpnprep.reader import Reader, Record
from rpnprep.store.saving import SIGNATURE, check_destination, save
from rpnprep.support.arrays import Array


class Exported(NamedTuple):
    image_id: str
    picture: str | None = None
    boxes: Array = np.zeros((0, 4), np.float32)  # best first: original, unflipped, continuous pixels
    scores: Array = np.zeros(0, np.float32)
    rejected: bool = True


def export_proposals(
    reader: Reader, format: str, to: str | os.PathLike[str] | None, short_side: int | None
) -> ExportResult:
    if format not in ("detectron2", "mmdet"):
        raise UsageError(f"the format must be detectron2 or mmdet, not {format!r}")
    file = Path(to or f"proposals-{format}.pkl").expanduser()
    if "proposals" not in reader.tables:
        raise UsageError("this output has no proposals, because it was made without an RPN")
    check_destination(file)
    side = reader.job.image.stored_side(short_side)
    problems = reader.problems("images")
    if format == "detectron2" and any(problem.kind == "renamed_id" for problem in problems):
        raise UsageError(
            "Detectron2's file is keyed by id, and these splits share ids; export each split apart"
        )

    # Both frameworks want an entry for every image of the split, those that we rejected too.
    images = {each.image_id: Exported(each.image_id) for each in problems if each.action == "rejection"}
    for record in reader:
        if not record.flipped and record.short_side == side:
            images[record.image_id] = _exported(record, reader.job)
    ordered = [images[image_id] for image_id in sorted(images)]
    if format == "mmdet":
        ordered = _with_pictures(ordered, reader)
    content = io.BytesIO()
    content.write(pickle.UNICODE + f"{SIGNATURE}\n".encode() + pickle.POP)  # loading discards it
    _PortablePickler(content, protocol=4).dump(
        _detectron2(ordered, reader.job) if format == "detectron2" else _mmdet(ordered, reader.data_root)
    )
    save(content.getbuffer(), file)
    return ExportResult(
        str(file), len(ordered), sum(image.rejected for image in ordered), len(images) - len(ordered)
    )


def _exported(record: Record, job: Job) -> Exported:
    if not record.has_proposals:
        return Exported(record.image_id, record.file)
    boxes, scores = record.proposals()
    size = np.array([record.width, record.height] * 2, np.float32)
    if job.image.box_scale == "uniform":
        boxes /= record.scale
    else:
        boxes *= size / np.array([record.resized_width, record.resized_height] * 2, np.float32)
    boxes[:, 2:] += job.boxes.inclusive
    return Exported(record.image_id, record.file, boxes.clip(0, size), scores, rejected=False)


def _with_pictures(images: list[Exported], reader: Reader) -> list[Exported]:
    """Each with the picture that MMDetection will look for, there or not. The nameless are left out."""
    if all(image.picture for image in images):
        return images
    if reader.job.data.format == "voc":
        names = {image.image_id: f"JPEGImages/{posixpath.basename(image.image_id)}.jpg" for image in images}
    else:
        dataset = reader.dataset()
        found = {entry.image_id: entry.picture for entry in dataset.entries if entry.picture}
        names = (coco.named_pictures(dataset) if dataset.format == "coco" else {}) | found
    named = (image._replace(picture=image.picture or names.get(image.image_id)) for image in images)
    return [image for image in named if image.picture]


def _detectron2(images: list[Exported], job: Job) -> dict[str, Any]:
    def logits(scores: Array) -> Array:
        if job.rpn.scores == "logits" and not job.proposals.sigmoid:
            return scores
        wide = scores.astype(np.float64).clip(1e-45, 1 - 2**-25)  # finite, and still beyond any other float32
        return np.log(wide / (1 - wide)).astype(np.float32)

    return {
        "ids": [image.image_id for image in images],
        "boxes": [image.boxes for image in images],
        "objectness_logits": [logits(image.scores) for image in images],
        "bbox_mode": 0,
    }


def _mmdet(images: list[Exported], root: Path) -> dict[str, Any]:
    """Keyed by each picture's last folder and name."""
    content = {}
    for image in images:
        key = "/".join(posixpath.normpath(f"{root.as_posix()}/{image.picture}").split("/")[-2:])
        if key in content:
            raise UsageError(
                f"two images would have the key {key} in MMDetection's file; export each split apart"
            )
        content[key] = {"bboxes": image.boxes, "scores": image.scores}
    return content


class _PortablePickler(pickle.Pickler):
    """NumPy 2 pickles arrays through a module that the NumPy 1 of many trainers lacks. This names none."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented
