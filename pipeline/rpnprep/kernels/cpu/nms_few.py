"""NMS of so few boxes that one more call from Python would cost as much as the work.

Checking, sorting and suppressing are one kernel, on the stack, in loops over whole vectors.
"""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, Box, area, intersection, share_exceeds
from rpnprep.kernels.jit import as_int, inline, kernel, on_stack, unsigned
from rpnprep.support.arrays import Array, Real

FEW = 640  # beyond this, an index of the kept boxes is quicker
LANES = 16  # divides FEW


@inline
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def put_box(columns: Array, marks: Array, place: int, box: Box, group: int, row: int) -> None:
    """Set out a box for `compare_all`, in (5, room) float32 `columns` and (3, room) int32 `marks`."""
    at = unsigned(place)
    columns[0, at], columns[1, at], columns[2, at], columns[3, at] = box
    marks[0, at], marks[1, at] = group, row


@inline
def compare_all(columns: Array, marks: Array, count: int, threshold: Real, offset: Real, keep: Array) -> int:
    """Greedy NMS of `count` boxes that are set out best first. Fills `keep` with rows, and says how many."""
    x1, y1, x2, y2, areas = columns[0], columns[1], columns[2], columns[3], columns[4]
    groups, rows, suppressed = marks[0], marks[1], marks[2]
    size = whole_vectors(count)
    for n in range(count, size):  # stray subnormal numbers would be slow
        x1[unsigned(n)] = y1[unsigned(n)] = x2[unsigned(n)] = y2[unsigned(n)] = ZERO
    for n in range(size):
        areas[n] = area((x1[n], y1[n], x2[n], y2[n]), offset)
        suppressed[n] = 0
    kept = 0
    for n in range(count):
        if suppressed[n]:
            continue
        keep[unsigned(kept)] = rows[n]
        kept += 1
        if kept == len(keep):
            break
        box, own_area, group = (x1[n], y1[n], x2[n], y2[n]), areas[n], groups[n]
        for other in range(unsigned((n + 1) & -LANES), unsigned(size)):
            shared = intersection(box, (x1[other], y1[other], x2[other], y2[other]), offset)
            overlaps = share_exceeds(shared, own_area + areas[other], threshold)
            suppressed[other] |= overlaps & (groups[other] == group)
    return kept


@inline
def _count_better(scores: Array, size: int, better: Array) -> None:
    """For each of `size` scores, how many are higher. Four per pass save loads and stores."""
    for row in range(size):
        better[row] = 0
    for row in range(0, size, 4):
        a, b, c, d = scores[row], scores[row + 1], scores[row + 2], scores[row + 3]
        for other in range(size):
            own = scores[other]
            better[other] += np.int32(a > own) + np.int32(b > own) + np.int32(c > own) + np.int32(d > own)


@kernel
def suppress_few(
    boxes: Array, given_scores: Array, given_groups: Array, threshold: float, offset: float, keep: Array
) -> int:
    """Fill `keep`. Returns how many are kept, or -1 if a value is not finite. The groups may be empty."""
    count = len(boxes)
    size = whole_vectors(count)
    finite = True
    for row in range(count):
        for value in boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3], given_scores[row]:
            finite &= abs(value) < np.float32(np.inf)
    if not finite:
        return -1

    columns, marks = on_stack(np.float32, (5, FEW)), on_stack(np.int32, (3, FEW))
    scores, better, ties = columns[4], on_stack(np.int32, FEW), marks[2]
    for row in range(size):
        scores[row] = -np.inf
        ties[row] = 0
    for row in range(count):
        scores[row] = given_scores[row]
    _count_better(scores, size, better)
    for row in range(count):  # equal scores share a count, and take the places after it in turn
        place = better[row] + ties[unsigned(better[row])]
        ties[unsigned(better[row])] += 1
        box = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        put_box(columns, marks, as_int(place), box, given_groups[row] if len(given_groups) else 0, row)
    return compare_all(columns, marks, count, np.float32(threshold), np.float32(offset), keep)
