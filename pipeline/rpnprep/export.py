"""Proposals as the files that Detectron2 and MMDetection train from."""

import os
import pickle
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.datasets import open_dataset
from rpnprep.errors import OutputError, UsageError
from rpnprep.kernels.interface import Array
from rpnprep.reader import Reader, Record


class Exported(NamedTuple):
    image_id: str
    picture: str | None
    boxes: Array  # (P, 4) float32, best first: original, unflipped, continuous pixels
    scores: Array


def export_proposals(
    location: str, format: Literal["detectron2", "mmdet"], file: Path, short_side: int | None = None
) -> tuple[int, int]:
    """Write `file`. Returns how many images it has, and how many of them had been rejected."""
    reader = Reader(location)
    if "proposals" not in reader.tables:
        raise UsageError(f"{location} has no proposals, because it was made without an RPN")
    side = reader.job.image.stored_side(short_side)
    records = (record for record in reader if not record.flipped and record.short_side == side)
    images = {record.image_id: _exported(record, reader.job) for record in records if record.has_proposals}
    rejected = list(_without_proposals(reader, images))
    ordered = sorted([*images.values(), *rejected], key=lambda image: image.image_id)
    content = _detectron2(ordered, reader.job) if format == "detectron2" else _mmdet(ordered, reader)
    _write(content, file)
    return len(ordered), len(rejected)


def _exported(record: Record, job: Job) -> Exported:
    boxes, scores = record.proposals()
    size = np.array([record.width, record.height] * 2, np.float32)
    if job.image.box_scale == "uniform":
        boxes /= record.scale
    else:
        boxes *= size / np.array([record.resized_width, record.resized_height] * 2, np.float32)
    boxes[:, 2:] += job.boxes.inclusive
    return Exported(record.image_id, record.file, boxes.clip(0, size), scores)


def _without_proposals(reader: Reader, done: dict[str, Exported]) -> Iterator[Exported]:
    """Both frameworks want an entry for every image of the split, those that we rejected too."""
    pictures = {record.image_id: record.file for record in reader}
    if len(pictures) < reader.images_listed:
        pictures = {
            entry.image_id: entry.picture for entry in open_dataset(reader.job.data).entries
        } | pictures
    for image_id in pictures.keys() - done.keys():
        yield Exported(image_id, pictures[image_id], np.zeros((0, 4), np.float32), np.zeros(0, np.float32))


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


def _mmdet(images: list[Exported], reader: Reader) -> dict[str, Any]:
    """Keyed by each picture's last folder and name."""
    content = {}
    for image in images:
        if image.picture is None and reader.job.data.format != "voc":
            raise UsageError(f"MMDetection's file is keyed by picture, and image {image.image_id} has none")
        picture = image.picture or f"JPEGImages/{image.image_id}.jpg"  # where it looks, whatever is there
        key = "/".join(posixpath.normpath(f"{reader.data_root.as_posix()}/{picture}").split("/")[-2:])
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


def _write(content: dict[str, Any], file: Path) -> None:
    if file.is_dir():
        raise UsageError(f"--to: {file} is a folder; name a file")
    unfinished = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with unfinished.open("wb") as stream:
                _PortablePickler(stream, protocol=4).dump(content)
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {file}: {error.strerror}") from None
