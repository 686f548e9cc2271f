"""Average recall as pycocotools computes it with `useCats = 0`.

At each IoU threshold, an image's proposals take objects in turn, the best-scored first: each takes the free
object that it overlaps most. A crowd, or an object of another size, is taken only by a proposal that finds
no other, and never counts. So recall is the same without them, and they are left out from the start.
"""

from dataclasses import dataclass

import numpy as np

from rpnprep.config import Job
from rpnprep.geometry.original import coco_boxes
from rpnprep.kernels.jit import kernel
from rpnprep.reader.unflipped import Columns, original_proposals
from rpnprep.report.coco_objects import FindObjects
from rpnprep.support.arrays import Array

THRESHOLDS = np.linspace(0.5, 0.95, 10)
COUNTS = (100, 300, 1000)
# In original pixels. Both ends count, so an area of exactly 32 x 32 is both small and medium.
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
NEVER = COUNTS[-1]  # the rank of the proposal that takes an object, if none does


@dataclass(frozen=True)
class CocoRecall:
    counts: list[int]
    objects: dict[str, int]  # by size
    average_recall: dict[str, list[float] | None]  # by size, then by count; None without objects


class CocoTally:
    """Add each shard, and then take the `result`."""

    def __init__(self, job: Job, find_objects: FindObjects) -> None:
        self._job = job
        self._find_objects = find_objects
        self._objects = np.zeros(len(AREAS), np.int64)
        self._found = np.zeros((len(AREAS), len(COUNTS)), np.int64)  # summed over the thresholds

    def add(self, images: Columns, proposals: Columns) -> None:
        """An image whose proposals were rejected has none, and its objects are missed."""
        boxes, areas, offsets = self._find_objects(images)
        low, high = np.array(list(AREAS.values())).T
        sought = (low <= areas[:, None]) & (areas[:, None] <= high)
        ranks = np.full((len(boxes), len(AREAS), len(THRESHOLDS)), NEVER, np.int16)
        ious = np.empty(len(boxes))
        for row, found in original_proposals(images, proposals, self._job, COUNTS[-1]):
            own = slice(offsets[row], offsets[row + 1])
            _take_in_turn(coco_boxes(found), boxes[own], sought[own], THRESHOLDS, ious[own], ranks[own])
        self._objects += sought.sum(axis=0)
        self._found += np.stack([(ranks < count).sum(axis=(0, 2)) for count in COUNTS], axis=1)

    def result(self) -> CocoRecall | None:
        objects = dict(zip(AREAS, self._objects.tolist(), strict=True))
        shares = {
            size: (found / (objects[size] * len(THRESHOLDS))).tolist() if objects[size] else None
            for size, found in zip(AREAS, self._found, strict=True)
        }
        return CocoRecall(list(COUNTS), objects, shares) if objects["all"] else None


@kernel
def _take_in_turn(
    proposals: Array, objects: Array, sought: Array, thresholds: Array, ious: Array, ranks: Array
) -> None:
    """Fills `ranks`. Boxes are x, y, width, height, and the arithmetic is in pycocotools' order."""
    for rank in range(len(proposals)):
        x, y, w, h = proposals[rank, 0], proposals[rank, 1], proposals[rank, 2], proposals[rank, 3]
        highest = 0.0
        for gt in range(len(objects)):
            wide = min(x + w, objects[gt, 0] + objects[gt, 2]) - max(x, objects[gt, 0])
            tall = min(y + h, objects[gt, 1] + objects[gt, 3]) - max(y, objects[gt, 1])
            both = wide * tall
            ious[gt] = both / (w * h + objects[gt, 2] * objects[gt, 3] - both) if min(wide, tall) > 0 else 0
            highest = max(highest, ious[gt])
        for step in range(len(thresholds)):
            if thresholds[step] > highest:
                break
            for size in range(sought.shape[1]):
                best, taken = thresholds[step], -1
                for gt in range(len(objects)):
                    if ious[gt] >= best and sought[gt, size] and ranks[gt, size, step] == NEVER:
                        best, taken = ious[gt], gt
                if taken >= 0:
                    ranks[taken, size, step] = rank
