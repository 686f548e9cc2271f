"""Order by descending score, and equal scores by position, as a sort of integers.

On 12,000 scores this radix sort is 1.7 to 6 times as fast as `np.sort` of the same keys, depending on which
vector instructions NumPy picks. The difference is up to a third of a proposal call.
"""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO
from rpnprep.kernels.jit import as_int, inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real

DIGIT = 11  # bits: three passes cover a float32, and their counts stay in the first-level cache
DIGITS = 1 << DIGIT
COUNT_UP_TO = 256  # scores; up to here, comparing all pairs beats clearing and adding up the counts


@inline
def _descending(score: Real) -> int:
    """A 32-bit number that rises as the score falls."""
    bits = as_int(np.float32(score + ZERO).view(np.int32))  # adding 0 turns -0.0 into 0.0
    return bits & 0xFFFFFFFF if bits < 0 else 0x7FFFFFFF - bits


@inline
def nth_best(scores: Array, place: int) -> Real:
    """The score at that place in the order, found bit by bit in loops that vectorise."""
    key = 0
    for bit in range(31, -1, -1):
        trial = np.uint32(key | 1 << bit)
        before = np.int32(0)
        for row in range(len(scores)):
            before = np.int32(before + (np.uint32(_descending(scores[row])) < trial))
        key = as_int(trial) if before <= place else key
    return np.int32(key if key >> 31 else 0x7FFFFFFF - key).view(np.float32)


@inline
def _rank_by_counting(scores: Array, keys: Array, order: Array) -> None:
    """A score's rank is how many come before it. The inner loop vectorises, and nothing branches."""
    for row in range(len(order)):
        keys[row] = (_descending(scores[row]) << 31) | row
    for row in range(len(order)):
        key = keys[row]
        before = 0
        for other in range(len(order)):
            before += keys[other] < key
        order[unsigned(before)] = row


@kernel
def _rank(scores: Array, keys: Array, spare: Array, starts: Array, order: Array) -> None:
    """A radix sort from the lowest digit. Each pass is stable, so equal scores keep their order."""
    if len(order) <= COUNT_UP_TO:
        _rank_by_counting(scores, keys, order)
        return
    for digit in range(3 * DIGITS):
        starts[digit] = 0
    for row in range(len(order)):
        keys[row] = (_descending(scores[row]) << 31) | row
    for key in keys:
        for place in range(3):
            starts[_digit(key, place)] += 1
    totals = (0, 0, 0)
    for low in range(DIGITS):
        counts = starts[low], starts[low + DIGITS], starts[low + 2 * DIGITS]
        starts[low], starts[low + DIGITS], starts[low + 2 * DIGITS] = totals
        totals = totals[0] + counts[0], totals[1] + counts[1], totals[2] + counts[2]

    for key in keys:
        spare[_claim_slot(starts, key, 0)] = key
    for key in spare:
        keys[_claim_slot(starts, key, 1)] = key
    for key in keys:
        order[_claim_slot(starts, key, 2)] = key & 0x7FFFFFFF


@inline
def _claim_slot(starts: Array, key: int, place: int) -> int:
    slot = starts[_digit(key, place)]
    starts[_digit(key, place)] = slot + 1
    return slot


@inline
def _digit(key: int, place: int) -> int:
    return unsigned(place * DIGITS + ((key >> (31 + place * DIGIT)) & (DIGITS - 1)))


def rank(scores: Array) -> Array:
    """The uint32 positions of contiguous float32 `scores`, best first."""
    order, keys = np.empty(len(scores), np.uint32), np.empty((2, len(scores)), np.int64)
    _rank(scores, keys[0], keys[1], np.empty(3 * DIGITS, np.uint32), order)
    return order
