"""The proposal files of Detectron2 and MMDetection, told apart by their keys."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.config.proposal_file import Corners
from rpnprep.rpn.box_files.formats import BadFile, Batch, as_key
from rpnprep.rpn.box_files.formats.plain_pickle import load, value
from rpnprep.rpn.box_files.scores import probabilities, stores_logits

BOX_MODES: dict[int, Corners] = {0: "xyxy", 1: "xywh"}  # Detectron2's absolute ones
OTHER_FILES = {b"PK": "a zip file, as torch.save and numpy.savez write", b"\x1f\x8b": "compressed with gzip"}
EXPECTED = "Detectron2's dict of `ids` and `boxes`, or MMDetection's dict of `bboxes` for each picture"


def read(path: Path, job: Job) -> Iterator[Batch]:
    with path.open("rb") as file, tempfile.TemporaryFile() as parking:
        if other := OTHER_FILES.get(file.peek(2)[:2]):
            raise BadFile(f"it is {other}, not a plain pickle")
        content = load(file, parking)
        if not isinstance(content, dict):
            raise BadFile(f"it holds no dict, so no image ids; expected {EXPECTED}")
        yield from _detectron2(content, job) if "boxes" in content else _mmdet(content)


def _detectron2(content: dict[Any, Any], job: Job) -> Iterator[Batch]:
    ids = _column(content, "ids", "indexes")
    if ids is None:
        raise BadFile(f"it has `boxes`, but no `ids`; expected {EXPECTED}")
    boxes = _column(content, "boxes")
    scores = _column(content, "objectness_logits", "scores")
    if boxes is None or len(boxes) != len(ids) or (scores is not None and len(scores) != len(ids)):
        raise BadFile(f"it has {len(ids):,} ids, but not as many arrays of boxes and of scores")
    mode = content.get("bbox_mode", 0)
    if not isinstance(mode, int) or mode not in BOX_MODES:
        raise BadFile("its bbox_mode is neither XYXY_ABS (0) nor XYWH_ABS (1)")
    squash = content.get("objectness_logits") is not None and not stores_logits(job)
    # Of an id that is listed twice, Detectron2 takes the last.
    for key, place in {as_key(each): place for place, each in enumerate(ids)}.items():
        own = None if scores is None else _listed(scores[place])
        batch = Batch.of_image(key, _listed(boxes[place]), own, BOX_MODES[mode])
        if squash:  # in order first, since large logits all become 1
            order = np.argsort(-batch.scores, kind="stable")
            batch = batch._replace(boxes=batch.boxes[order], scores=probabilities(batch.scores[order]))
        yield batch


def _mmdet(content: dict[Any, Any]) -> Iterator[Batch]:
    for name, fields in content.items():
        key = as_key(name)
        if not (isinstance(fields, dict) and "bboxes" in fields):
            raise BadFile(f"its entry {key!r:.60} has no `bboxes`; expected {EXPECTED}")
        yield Batch.of_image(key, _listed(fields["bboxes"]), _listed(fields.get("scores")), "xyxy")


def _column(content: dict[Any, Any], *names: str) -> Any:
    """What the first of `names` holds for each image; None if there is no such key."""
    name = next((name for name in names if content.get(name) is not None), None)
    column = value(content[name]) if name else None
    if isinstance(column, np.ndarray) and column.ndim:
        return column.tolist() if column.ndim == 1 else column
    if name and type(column) not in (list, tuple):
        raise BadFile(f"its `{name}` is not a list with an item for each image")
    return column


def _listed(part: Any) -> Any:
    """An array may also have been saved as a list of its rows."""
    part = value(part)
    return list(map(value, part)) if isinstance(part, list) else part
