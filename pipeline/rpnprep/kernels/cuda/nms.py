"""Launch sort.cu and nms.cu, on many lists of candidates at once or on a caller's boxes."""

from itertools import pairwise
from typing import NamedTuple

import cupy
import numpy as np

from rpnprep.kernels.cuda.launch import Module, argument, blocks, grid_for
from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.cuda.source import FILTER_THREADS, SLAB, SORT_THREADS, TILE, WARP
from rpnprep.support.arrays import DeviceArray

SORT, NMS = Module("sort.cu"), Module("nms.cu")
FIRST_SLAB = 256  # nothing is kept yet to thin it out, so one block compares all its pairs


class Lists(NamedTuple):
    offsets: DeviceArray
    counts: DeviceArray
    unsorted: DeviceArray
    keys: DeviceArray
    boxes: DeviceArray


class Suppression(NamedTuple):
    lists: Lists
    threshold: np.float32
    offset: np.float32
    limit: int
    grouped: bool
    groups: DeviceArray
    kept: DeviceArray
    beaten: DeviceArray
    rivals: DeviceArray


def make_lists(offsets: DeviceArray, counts: DeviceArray, room: int) -> Lists:
    unsorted, keys = cupy.empty(room, np.uint64), cupy.empty(room, np.uint64)
    return Lists(offsets, counts, unsorted, keys, cupy.empty((room, 4), np.float32))


def sort(lists: Lists, longest: int) -> None:
    """Fill `keys` from `unsorted`. No list has room for more than `longest`."""
    SORT.launch("sort_tiles", grid_for(len(lists.counts), longest, TILE), lists, threads=SORT_THREADS)
    SORT.launch("merge_tiles", grid_for(len(lists.counts), longest), lists)


def suppress(
    lists: Lists,
    longest: int,
    threshold: np.float32,
    offset: np.float32,
    limit: int,
    kept: DeviceArray,
    groups: DeviceArray | None = None,
) -> None:
    """Move each sorted list's kept keys and boxes to its front, and count them in `kept`, from 0."""
    count = len(kept)
    words = SLAB // WARP
    beaten, rivals = cupy.empty((count, words), np.uint32), cupy.empty((count, words, SLAB), np.uint32)
    grouping = (False, cupy.empty(1, np.int64)) if groups is None else (True, groups)
    state = argument(Suppression(lists, threshold, offset, limit, *grouping, kept, beaten, rivals))
    for first, stop in pairwise([0, *range(FIRST_SLAB, longest, SLAB), longest]):
        if first:
            NMS.launch(
                "filter_slab", (count, blocks(stop - first, WARP)), state, first, threads=FILTER_THREADS
            )
        NMS.launch("settle_slab", (count, 1), state, first, stop, threads=SLAB)


def nms(
    boxes: DeviceArray,
    scores: DeviceArray,
    groups: DeviceArray | None,
    threshold: float,
    offset: float,
    limit: int,
) -> DeviceArray | None:
    count = len(boxes)
    boxes, scores = upload((boxes, np.float32), (scores, np.float32))
    if groups is not None:
        (groups,) = upload((groups, np.int64))
    outcome = cupy.zeros(2, np.int32)  # how many are kept, and whether a value is not finite
    lists = make_lists(cupy.zeros(1, np.int64), cupy.empty(1, np.int32), count)
    NMS.launch("key_scores", grid_for(1, max(count, 1)), scores, count, lists)
    sort(lists, count)
    NMS.launch("gather_boxes", grid_for(1, count), boxes, scores, lists, outcome[1:])
    suppress(lists, count, np.float32(threshold), np.float32(offset), limit, outcome[:1], groups)
    kept, not_finite = outcome.get().tolist()
    if not_finite:
        return None
    positions = cupy.empty(kept, np.int64)
    NMS.launch("list_positions", grid_for(1, kept), lists.keys, kept, positions)
    return positions
