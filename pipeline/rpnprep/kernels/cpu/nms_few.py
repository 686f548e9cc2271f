"""NMS of so few boxes that one more call from Python would cost as much as the work.

Checking, sorting and suppressing are one kernel, on the stack, in loops over whole vectors.
"""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, area, intersection, share_exceeds
from rpnprep.kernels.jit import inline, kernel, on_stack, unsigned
from rpnprep.support.arrays import Array

FEW = 640  # beyond this, an index of the kept boxes is quicker
LANES = 16  # divides FEW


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
    max_iou = np.float32(threshold)
    width_offset = np.float32(offset)
    size = (count + LANES - 1) & -LANES
    finite = True
    for row in range(count):
        for value in boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3], given_scores[row]:
            finite &= abs(value) < np.float32(np.inf)
    if not finite:
        return -1

    x1, y1 = on_stack(np.float32, FEW), on_stack(np.float32, FEW)
    x2, y2 = on_stack(np.float32, FEW), on_stack(np.float32, FEW)
    scores, better = on_stack(np.float32, FEW), on_stack(np.int32, FEW)
    rows, flags = on_stack(np.int32, FEW), on_stack(np.int32, FEW)
    groups = on_stack(np.int32, FEW)
    for row in range(size):
        groups[row] = 0
        x1[row] = y1[row] = x2[row] = y2[row] = ZERO
        scores[row] = -np.inf
        flags[row] = 0
    for row in range(count):
        scores[row] = given_scores[row]
    _count_better(scores, size, better)
    for row in range(count):  # equal scores share a count, and take the places after it in turn
        place = unsigned(better[row] + flags[unsigned(better[row])])
        flags[unsigned(better[row])] += 1
        x1[place] = boxes[row, 0]
        y1[place] = boxes[row, 1]
        x2[place] = boxes[row, 2]
        y2[place] = boxes[row, 3]
        groups[place] = given_groups[row] if len(given_groups) else 0
        rows[place] = row

    kept = 0
    areas = scores
    suppressed = flags
    for n in range(size):
        areas[n] = area((x1[n], y1[n], x2[n], y2[n]), width_offset)
        suppressed[n] = 0
    for n in range(count):
        if suppressed[n]:
            continue
        keep[unsigned(kept)] = rows[n]
        box = (x1[n], y1[n], x2[n], y2[n])
        own_area = areas[n]
        kept += 1
        if kept == len(keep):
            break
        group = groups[n]
        for other in range(unsigned((n + 1) & -LANES), unsigned(size)):
            shared = intersection(box, (x1[other], y1[other], x2[other], y2[other]), width_offset)
            suppressed[other] |= share_exceeds(shared, own_area + areas[other], max_iou) & (
                groups[other] == group
            )
    return kept
