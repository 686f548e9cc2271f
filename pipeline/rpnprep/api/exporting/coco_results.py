"""COCO results: one JSON list with an object for each box."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import IO

import msgspec

from rpnprep.api.exporting.images import ExportedImages
from rpnprep.geometry.original import coco_boxes
from rpnprep.store.columns import shortest_decimals
from rpnprep.store.saving import JSON_LIST_START


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...]
    score: float


def write_coco(images: ExportedImages, stream: IO[bytes]) -> list[str]:
    ids = images.ids("a COCO results file")
    manifest = images.reader.manifest
    is_coco = manifest.identity.format == "coco"
    # Even with useCats=0, pycocotools skips a box whose category the annotations lack.
    (category,) = _json_ids([next(filter(None, manifest.category_ids if is_coco else ()), "1")], True)
    written = _json_ids(ids, is_coco)
    stream.write(JSON_LIST_START)
    separator = b""
    for image_id, boxes, scores in zip(written, images.boxes(ids), images.scores(ids), strict=True):
        if len(boxes):
            rows = zip(*coco_boxes(boxes).T.tolist(), strict=True)  # quicker than a list for each
            results = map(
                _Result, repeat(image_id), repeat(category), rows, shortest_decimals(scores).tolist()
            )
            stream.write(separator + msgspec.json.encode(list(results))[1:-1])
            separator = b",\n"
    stream.write(b"\n]\n")
    return ids


def _json_ids(ids: list[str], are_cocos: bool) -> Sequence[int | str]:
    """Numbers if all are, as COCO has them. So VOC's 000005 is 5, but a COCO file's own "000005" was text."""
    number = re.compile("0|[1-9][0-9]{0,17}" if are_cocos else "[0-9]{1,18}")
    if all(map(number.fullmatch, ids)) and len(set(map(int, ids))) == len(ids):
        return list(map(int, ids))
    return ids
