"""Copy out the anchors that may make a level's top-N cut, so that only they are decoded and sorted."""

import math
from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import load, store
from rpnprep.kernels.cpu.ranking import nth_best
from rpnprep.kernels.jit import as_int, inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real

EVERYTHING = np.float32(-np.inf)
SPARSE = 8  # where fewer than one anchor in so many are wanted, most cells have none


class Shortlist(NamedTuple):
    """In index order, with room for every anchor."""

    anchors: Array  # flat, like deltas
    deltas: Array
    scores: Array
    levels: Array
    cols: Array  # scratch, for one row of cells, like hits
    hits: Array


def empty_shortlist(room: int) -> Shortlist:
    anchors, deltas = np.empty((2, 4 * room), np.float32)
    scratch = np.empty(room, np.int32), np.empty(room, np.int64)
    return Shortlist(anchors, deltas, np.empty(room, np.float32), np.empty(room, np.uint8), *scratch)


@inline
def _guess_cutoff(scores: Array, wanted: int, scratch: Array) -> Real:
    """A score that somewhat more than `wanted` anchors almost surely reach, by a sample of them."""
    if scores.size <= wanted:
        return EVERYTHING
    # A larger sample gives a tighter guess. This size balances its cost against the saving.
    sample = scratch[: min(int(2 * scores.size ** (2 / 3)), len(scratch))]
    cells, shapes = scores.shape
    for n in range(len(sample)):  # irrational steps spread evenly, and line up with no pattern of the grid
        cell, shape = (n * 0x9E3779B9) & 0xFFFFFFFF, (n * 0x6A09E667) & 0xFFFFFFFF
        sample[n] = scores[unsigned(cell * cells >> 32), unsigned(shape * shapes >> 32)]
    share = wanted / scores.size
    expected = len(sample) * share
    place = int(expected + 3 * math.sqrt(expected * (1 - share))) + 1
    return nth_best(sample, place) if place < len(sample) else EVERYTHING


@inline
def _cells_reaching(cells: Array, cutoff: Real, cols: Array) -> int:
    """List the cells that have such a score, in loops without branches, and return how many there are."""
    for col in range(len(cells)):
        cols[col] = 0
    for shape in range(cells.shape[1]):
        for col in range(len(cells)):
            cols[col] |= cells[col, shape] >= cutoff
    found = 0
    for col in range(len(cells)):
        reaches = cols[col]
        cols[unsigned(found)] = col
        found += reaches
    return found


@kernel
def collect(
    scores: Array,
    deltas: Array,
    wanted: int,
    base: Array,
    planes: Array,
    level: int,
    out: Shortlist,
    count: int,
) -> tuple[int, float]:
    """Append about the `wanted` best anchors of a level. Returns the new length, and the cutoff."""
    plane = planes[0]
    first, step_x = count, plane.step_x
    cutoff = _guess_cutoff(scores, wanted, out.scores[count:])
    sparse = SPARSE * wanted < scores.size
    cols, hits = out.cols[: plane.cols], out.hits
    found = len(cols)
    for col in range(found):
        cols[col] = col
    for row in range(plane.rows):
        own = slice(row * plane.cols, (row + 1) * plane.cols)
        cells, moves = scores[own], deltas[own]
        if sparse:
            found = _cells_reaching(cells, cutoff, cols)
        taken = 0
        for col in cols[:found]:
            for shape in range(plane.per_cell):
                hits[unsigned(taken)] = as_int(col) << 32 | shape
                taken += cells[unsigned(col), shape] >= cutoff
        y = np.float32(row * plane.step_y)
        for hit in hits[:taken]:
            col, shape = unsigned(hit >> 32), unsigned(hit & 0xFFFFFFFF)
            move = moves[col, shape]
            x = np.float32(as_int(col) * step_x)
            x1, y1, x2, y2 = load(base, as_int(shape))
            store(out.anchors, count, (x1 + x, y1 + y, x2 + x, y2 + y))
            store(out.deltas, count, (move[0], move[1], move[2], move[3]))
            out.scores[unsigned(count)] = cells[col, shape]
            count += 1
    out.levels[first:count] = level
    return count, cutoff
