"""The proposal files of Detectron2 and MMDetection."""

import pickle
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rpnprep.api.exporting.images import ExportedImages
from rpnprep.errors import UsageError
from rpnprep.rpn.box_files.scores import logits, stores_logits
from rpnprep.store.saving import SIGNATURE


def write_detectron2(images: ExportedImages, stream: IO[bytes]) -> list[str]:
    ids = images.ids("Detectron2's file")
    scores = images.scores(ids)
    content = {
        "ids": ids,
        "boxes": _Streamed(list, images.boxes(ids)),
        "objectness_logits": _Streamed(
            list, scores if stores_logits(images.reader.job) else map(logits, scores)
        ),
        "bbox_mode": 0,
    }
    _dump(content, stream)
    return ids


def write_mmdet(images: ExportedImages, stream: IO[bytes]) -> list[str]:
    """Keyed by each picture's last folder and name."""
    id_of: dict[str, str] = {}
    for image_id, picture in images.named_pictures().items():
        key = "/".join(posixpath.normpath(f"{images.reader.data_root.as_posix()}/{picture}").split("/")[-2:])
        if id_of.setdefault(key, image_id) != image_id:
            raise UsageError(
                f"two images would have the key {key} in MMDetection's file; export each split apart"
            )
    ids = list(id_of.values())
    entries = zip(id_of, images.boxes(ids), images.scores(ids), strict=True)
    _dump(_Streamed(dict, ((key, {"bboxes": boxes, "scores": own}) for key, boxes, own in entries)), stream)
    return ids


@dataclass(frozen=True)
class _Streamed:
    """Loads as a list or a dict of these items."""

    kind: type
    items: Iterator[Any]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _Streamed):
            return value.kind, (), None, *((value.items,) if value.kind is list else (None, value.items))
        if isinstance(value, np.ndarray):
            # NumPy 2 pickles arrays through a module that the NumPy 1 of many trainers lacks.
            return np.ndarray, (value.shape, "<f4", bytearray(value.astype("<f4").tobytes()))
        return NotImplemented


def _dump(content: Any, stream: IO[bytes]) -> None:
    stream.write(pickle.UNICODE + f"{SIGNATURE}\n".encode() + pickle.POP)  # loading discards it
    pickler = _Pickler(stream, protocol=4)
    pickler.fast = True  # or it would keep every array, in case one came twice
    pickler.dump(content)
