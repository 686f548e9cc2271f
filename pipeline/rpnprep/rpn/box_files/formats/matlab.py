"""Selective Search as py-faster-rcnn ships it: for each image, a cell of y1, x1, y2, x2, counted from 1."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import numpy as np

from rpnprep.config import Job
from rpnprep.rpn.box_files.formats import BadFile, Batch, as_key
from rpnprep.rpn.box_files.formats.mat_file import items


def read(path: Path, job: Job) -> Iterator[Batch]:
    """Images go by position, unless the file also has their names."""
    names = [
        as_key(each.item() if isinstance(each, np.ndarray) and each.size == 1 else each)
        for each in items(path, "images")
    ]
    every_score = items(path, "scores")
    count = 0
    for count, (boxes, scores) in enumerate(zip_longest(items(path, "boxes", "all_boxes"), every_score), 1):
        if not isinstance(boxes, np.ndarray):
            raise BadFile("its `boxes` is not a cell array with an (N, 4) matrix for each image")
        key = names[count - 1] if count <= len(names) else count - 1
        batch = Batch.of_image(key, boxes, scores, "yxyx")
        batch.boxes[:, :2] -= 1  # the far corner's pixel number is already its continuous edge
        yield batch
    if not count:
        raise BadFile("it has no cell array named `boxes`")
    if names and not count == len(names) == len(set(names)):
        raise BadFile(f"it has boxes for {count:,} images, but {len(set(names)):,} names in `images`")
