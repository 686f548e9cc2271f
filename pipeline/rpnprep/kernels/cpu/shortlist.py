"""Copy out the anchors that may make a level's top-N cut, so that only they are decoded and sorted."""

import math
from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, load, store
from rpnprep.kernels.cpu.ranking import rank
from rpnprep.kernels.cpu.windows import anchor_at
from rpnprep.kernels.jit import kernel, unsigned
from rpnprep.support.arrays import Array, Real

EVERYTHING = np.float32(-np.inf)
SAMPLED = 96  # how many of a sample should reach the cutoff; more makes a tighter, but dearer, guess


class Shortlist(NamedTuple):
    """In index order."""

    anchors: Array  # flat, like deltas
    deltas: Array
    scores: Array
    levels: Array
    hits: Array  # scratch, for one row of cells


@kernel
def _sample(scores: Array, out: Array) -> None:
    """Steps of the golden ratio spread evenly, and line up with no pattern of the grid."""
    cells, shapes = scores.shape
    for n in range(len(out)):
        cell, shape = (n * 0x9E3779B9) & 0xFFFFFFFF, (n * 0x6A09E667) & 0xFFFFFFFF
        out[n] = scores[unsigned(cell * cells >> 32), unsigned(shape * shapes >> 32)]


def guess_cutoff(scores: Array, wanted: int) -> np.float32:
    """A score that somewhat more than `wanted` anchors almost surely reach."""
    if scores.size < 2 * wanted:
        return EVERYTHING
    sample = np.empty(min(SAMPLED * scores.size // wanted, scores.size // 8 + 1), np.float32)
    _sample(scores, sample)
    expected = len(sample) * wanted / scores.size
    place = int(expected + 3 * math.sqrt(expected)) + 1
    return sample[rank(sample)[place]] if place < len(sample) else EVERYTHING


@kernel
def collect(
    scores: Array,
    deltas: Array,
    cutoff: Real,
    base: Array,
    planes: Array,
    level: int,
    out: Shortlist,
    count: int,
) -> int:
    """Append a level's anchors that score at least `cutoff`, and return the new length."""
    plane = planes[0]
    hits = out.hits
    everything = cutoff == EVERYTHING
    anchors = out.anchors
    moves = out.deltas
    first = count
    for row in range(plane.rows):
        cells = scores[row * plane.cols : (row + 1) * plane.cols]
        # Most cells of a fine level have no such anchor. They are passed over in loops without branches.
        for col in range(plane.cols):
            hits[col] = everything
        for shape in range(0 if everything else plane.per_cell):
            for col in range(plane.cols):
                hits[col] |= cells[col, shape] >= cutoff
        found = 0
        for col in range(plane.cols):
            hit = hits[col]
            hits[unsigned(found)] = col
            found += hit

        for col in hits[:found]:
            cell = unsigned(row * plane.cols + col)
            shift = anchor_at((ZERO, ZERO, ZERO, ZERO), plane, row, col)
            for shape in range(plane.per_cell):
                score = scores[cell, shape]
                own = deltas[cell, shape]
                box = load(base, shape)
                anchor = box[0] + shift[0], box[1] + shift[1], box[2] + shift[2], box[3] + shift[3]
                store(anchors, count, anchor)
                store(moves, count, (own[0], own[1], own[2], own[3]))
                out.scores[unsigned(count)] = score
                count += score >= cutoff
    for row in range(first, count):
        out.levels[unsigned(row)] = level
    return count
