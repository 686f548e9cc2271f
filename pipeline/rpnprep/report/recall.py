"""Proposal recall, with objects and proposals paired one to one.

The pair with the highest IoU is taken first, then the highest among the objects and proposals that are
left, and so on. Equal pairs go by object, then by rank. This is the pairing of py-faster-rcnn's
`evaluate_recall`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import NO_LIMIT
from rpnprep.kernels.jit import kernel
from rpnprep.support.arrays import Array, Real

IOUS = (np.arange(50, 100, 5) / 100).astype(np.float32)  # average recall is the mean over these
COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 300, 500, 1000, 2000, 5000, NO_LIMIT)
MATRIX_CELLS = 1 << 22  # IoUs held at once


class Pairs(NamedTuple):
    """Objects and proposals that reach the lowest of IOUS. Weaker pairs come later, so change no recall."""

    gt: Array
    proposal: Array  # numbered across images, like `gt`
    rank: Array  # within its image
    iou: Array


def close_pairs(images: Iterable[tuple[Array, Array, Array]], offset: Real) -> Pairs:
    """Best first. Each image gives its objects' numbers, their boxes, and its proposals."""
    none = np.zeros(0, int)
    parts = [Pairs(none, none, none, np.zeros(0, offset.dtype))]
    first = 0
    for numbers, boxes, proposals in images:
        step = MATRIX_CELLS // (len(proposals) + 1) + 1
        others = proposals.astype(offset.dtype)
        for start in range(0, len(boxes), step):
            ious = kernels_for("cpu").overlaps(
                boxes[start : start + step].astype(offset.dtype), others, offset
            )
            row, rank = np.nonzero(ious >= IOUS[0])
            parts.append(Pairs(numbers[start + row], first + rank, rank, ious[row, rank]))
        first += len(proposals)
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(-pairs.iou, kind="stable")
    return Pairs(*(column[order] for column in pairs))


def paired_ious(pairs: Pairs, count: int, objects: int) -> Array:
    """Each object's float32 IoU with its partner among the top `count` of its image; 0 if it has none."""
    paired, taken = np.zeros(objects, np.float32), np.zeros(pairs.proposal.max(initial=0) + 1, bool)
    _pair_up(pairs, count, paired, taken)
    return paired


@kernel
def _pair_up(pairs: Pairs, count: int, paired: Array, taken: Array) -> None:
    for place in range(len(pairs.gt)):
        gt = pairs.gt[place]
        proposal = pairs.proposal[place]
        if pairs.rank[place] < count and not paired[gt] and not taken[proposal]:
            paired[gt] = pairs.iou[place]
            taken[proposal] = True


def count_found(ious: Array) -> Array:
    """How many reach each of IOUS."""
    return (ious[:, None] >= IOUS).sum(axis=0)
