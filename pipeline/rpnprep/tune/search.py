"""A compass search. The real assignment rounds and cuts off, so it has no gradient to follow."""

from collections.abc import Callable
from itertools import product

import numpy as np

from rpnprep.support.arrays import Array

FACTORS = (1.6, 1.26, 1.12, 1.06, 1.03, 1.015)  # what one step multiplies or divides a number by
MAX_SWEEPS = 6  # for each factor, which bounds the time
SOFTNESS = 0.02  # in IoU: near misses count for something, so the search can feel its way
# These keep the search from buying a few more objects with a worse fit for all the others.
THRESHOLD_WEIGHT, IOU_WEIGHT = 0.2, 0.3


def merit(best_ious: Array, target: float, fg_threshold: float) -> float:
    """The share of objects at the target IoU, plus parts of that at the threshold and of their mean IoU."""

    def share(iou: float) -> float:
        return float(np.mean(0.5 + 0.5 * np.tanh((best_ious - iou) / (2 * SOFTNESS)), dtype=np.float64))

    return share(target) + THRESHOLD_WEIGHT * share(fg_threshold) + IOU_WEIGHT * float(best_ious.mean())


def climb(start: Array, score: Callable[[Array], float]) -> tuple[float, Array]:
    """The highest score that steps along one axis at a time reach from `start`, and where."""
    best = score(start)
    point = start
    for factor in FACTORS:
        for _ in range(MAX_SWEEPS):
            before = best
            for axis, step in product(range(len(point)), (factor, 1 / factor)):
                moved = point.copy()
                moved[axis] *= step
                if (value := score(moved)) > best:
                    best, point = value, moved
            if best == before:
                break
    return best, point
