"""Launch sort.cu and nms.cu, on many lists of candidates at once or on a caller's boxes."""

from typing import NamedTuple

import cupy
import numpy as np

from rpnprep.kernels.cuda.launch import Module, argument, blocks, spread
from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.cuda.source import COMPARE_THREADS, SLAB, SORT_THREADS, TILE, WARP
from rpnprep.kernels.interface import NO_LIMIT, DeviceArray

SORT, NMS = Module("sort.cu"), Module("nms.cu")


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
    kept: DeviceArray
    beaten: DeviceArray
    rivals: DeviceArray


def make_lists(offsets: DeviceArray, counts: DeviceArray, room: int) -> Lists:
    unsorted, keys = cupy.empty(room, np.uint64), cupy.empty(room, np.uint64)
    return Lists(offsets, counts, unsorted, keys, cupy.empty((room, 4), np.float32))


def sort(lists: Lists, longest: int) -> None:
    """Fill `keys` from `unsorted`. No list has room for more than `longest`."""
    SORT.launch("sort_tiles", spread(len(lists.counts), longest, TILE), lists, threads=SORT_THREADS)
    SORT.launch("merge_tiles", spread(len(lists.counts), longest), lists)


def suppress(
    lists: Lists, longest: int, threshold: np.float32, offset: np.float32, limit: int
) -> DeviceArray:
    """Move each sorted list's kept keys and boxes to its front, and return their number, up to `limit`."""
    count, words = len(lists.counts), SLAB // WARP
    beaten, rivals = cupy.empty((count, words), np.uint32), cupy.empty((count, words, SLAB), np.uint32)
    state = Suppression(lists, threshold, offset, limit, cupy.zeros(count, np.int32), beaten, rivals)
    struct = argument(state)
    for first in range(0, longest, SLAB):
        grid = count, min(blocks(longest - first, WARP), words)
        NMS.launch("compare_slab", grid, struct, first, threads=COMPARE_THREADS)
        NMS.launch("settle_slab", (count, 1), struct, first, threads=SLAB)
    return state.kept


def nms(boxes: DeviceArray, scores: DeviceArray, threshold: np.float32, offset: np.float32) -> DeviceArray:
    count = len(scores)
    boxes, scores, offsets, counts = upload(
        (boxes, np.float32),
        (scores, np.float32),
        (np.array([0, count]), np.int64),
        (np.array([count]), np.int32),
    )
    lists = make_lists(offsets, counts, count)
    NMS.launch("key_scores", spread(1, count), scores, lists)
    sort(lists, count)
    NMS.launch("gather_boxes", spread(1, count), boxes, lists)
    kept = int(suppress(lists, count, threshold, offset, NO_LIMIT).get()[0])
    positions = cupy.empty(kept, np.int64)
    NMS.launch("list_positions", spread(1, kept), lists.keys, kept, positions)
    return positions
