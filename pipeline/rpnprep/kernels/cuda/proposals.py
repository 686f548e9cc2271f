"""Launch proposals.cu: rank, select, sort, decode, suppress, and merge the levels."""

from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from rpnprep.kernels.cuda.batch import DeviceGrids, grid_arrays
from rpnprep.kernels.cuda.launch import Module, argument, grid_for
from rpnprep.kernels.cuda.maps import locate
from rpnprep.kernels.cuda.memory import Packed, upload
from rpnprep.kernels.cuda.nms import Lists, make_lists, sort, suppress
from rpnprep.kernels.cuda.source import SELECT_THREADS, THREADS
from rpnprep.kernels.interface import Coder, Grids, LevelMaps, ProposalRule, Proposals
from rpnprep.support.arrays import Array, DeviceArray
from rpnprep.support.ragged import offsets_of

PROPOSALS = Module("proposals.cu")
ANCHORS_PER_BLOCK = 8 * THREADS  # every level gets as many blocks as the largest needs


class Proposing(NamedTuple):
    grids: DeviceGrids
    first_shapes: DeviceArray
    levels: int
    maps: DeviceArray
    bounds: DeviceArray
    rule: ProposalRule
    coder: Coder


class Ranks(NamedTuple):
    offsets: DeviceArray
    values: DeviceArray


def propose(
    grids: Grids, maps: Sequence[Sequence[LevelMaps]], bounds: Array, rule: ProposalRule, coder: Coder
) -> Proposals:
    planes = grids.planes[:, grids.levels[:-1]]
    anchors = (planes["rows"] * planes["cols"] * planes["per_cell"]).ravel()  # of each list
    room = np.minimum(anchors, rule.pre_nms)
    count = len(room)
    longest = int(room.max(initial=0))

    source = locate(maps, planes)
    base, all_planes, first_shapes, table, bounds, rank_offsets, list_offsets = upload(
        *grid_arrays(grids),
        (grids.levels, np.int64),
        (source.table, np.int64),
        (bounds, np.float32),
        (offsets_of(anchors), np.int64),
        (offsets_of(room), np.int64),
    )
    on_device = DeviceGrids(base, all_planes, len(base))
    batch = Proposing(on_device, first_shapes, planes.shape[1], table, bounds, rule, coder)
    ranks = Ranks(rank_offsets, cupy.empty(int(anchors.sum()), np.uint32))
    lists = make_lists(list_offsets, cupy.empty(count, np.int32), int(room.sum()))
    kept = cupy.zeros(count, np.int32)

    def work_on(part: slice) -> None:
        own = lists._replace(offsets=lists.offsets[part], counts=lists.counts[part])
        size = len(own.counts)
        struct = argument(batch)
        grid = grid_for(size, anchors[part].max(initial=0), ANCHORS_PER_BLOCK)
        PROPOSALS.launch("rank_anchors", grid, struct, part.start, ranks)
        PROPOSALS.launch("select_top", (size, 1), struct, part.start, ranks, lists, threads=SELECT_THREADS)
        sort(own, longest)
        PROPOSALS.launch("decode_top", grid_for(size, longest), struct, part.start, lists)
        suppress(own, longest, rule.nms_threshold, coder.offset, rule.post_nms, kept[part])

    source.deliver(work_on)
    return _merge(batch, lists, kept)


def _merge(batch: Proposing, lists: Lists, kept: DeviceArray) -> Proposals:
    by_level = kept.get().reshape(-1, batch.levels)
    offsets = offsets_of(np.minimum(by_level.sum(axis=1), batch.rule.post_nms))
    total = int(offsets[-1])
    out = Packed(((total, 4), np.float32), ((total,), np.float32))
    destination = Proposals(*out.arrays, *upload((offsets, np.int64)))
    PROPOSALS.launch(
        "merge_levels", grid_for(len(kept), by_level.max(initial=0)), batch, lists, kept, destination
    )
    boxes, scores = out.download()
    return Proposals(boxes, scores, offsets)
