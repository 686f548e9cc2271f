"""Launch anchors.cu: mark, label, and then list and encode into arrays of the right size."""

from typing import NamedTuple

import cupy
import numpy as np

from rpnprep.kernels.cuda.batch import DeviceGrids, grid_arrays, ground_truth_arrays
from rpnprep.kernels.cuda.launch import Module, blocks, grid_for
from rpnprep.kernels.cuda.memory import Packed, upload
from rpnprep.kernels.cuda.source import THREADS, WARP
from rpnprep.kernels.interface import AnchorMatches, AnchorRule, Coder, Grids, GroundTruth
from rpnprep.support.arrays import DeviceArray, to_host
from rpnprep.support.ragged import offsets_of, owners

ANCHORS_PER_BLOCK = 16 * THREADS  # most are unmarked, and cost less than starting a block does


class Matching(NamedTuple):
    grids: DeviceGrids
    ground_truth: GroundTruth
    rule: AnchorRule
    best_iou: DeviceArray
    best_anchor: DeviceArray


class AnchorSets(NamedTuple):
    bits: DeviceArray
    sizes: DeviceArray
    words: int


class Targets(NamedTuple):
    offsets: DeviceArray
    anchors: DeviceArray
    gt: DeviceArray
    iou: DeviceArray
    deltas: DeviceArray


def match_anchors(grids: Grids, ground_truth: GroundTruth, rule: AnchorRule, coder: Coder) -> AnchorMatches:
    real = type(rule.offset)
    images = len(grids.planes)
    gts = len(ground_truth.boxes)
    module = Module("anchors.cu", real)
    words = blocks(grids.num_anchors.max(initial=0), WARP)
    base, planes, gt_owners, dontcare_owners, *rest = upload(
        *grid_arrays(grids),
        *(
            (owners(to_host(offsets)), np.int64)
            for offsets in (ground_truth.offsets, ground_truth.dontcare_offsets)
        ),
        *ground_truth_arrays(ground_truth),
    )
    summary = Packed(((gts,), real), *[((images,), np.int32)] * 3)
    summary.clear()
    best_iou, *sizes = summary.arrays
    marked, foreground, ignored = (
        AnchorSets(cupy.zeros((images, words), np.uint32), n, words) for n in sizes
    )
    matching = Matching(
        DeviceGrids(base, planes, len(base)), GroundTruth(*rest), rule, best_iou, cupy.empty(gts, np.int32)
    )

    for kernel, each in ("mark_objects", gt_owners), ("mark_dontcare", dontcare_owners):
        module.launch(kernel, (blocks(len(each) * WARP), 1), matching, each, len(each), marked)
    grid = grid_for(images, words * WARP, ANCHORS_PER_BLOCK)
    module.launch("label_marked", grid, matching, marked, foreground, ignored)
    best_iou, _, fg_sizes, ignore_sizes = summary.download()

    fg_offsets, ignore_offsets = offsets_of(fg_sizes), offsets_of(ignore_sizes)
    fg_starts, ignore_starts = upload((fg_offsets, np.int64), (ignore_offsets, np.int64))
    fg = int(fg_offsets[-1])
    rows = (int(ignore_offsets[-1]),)
    out = Packed(*[((fg,), np.int32)] * 2, ((fg,), np.float32), ((fg, 4), np.float32), (rows, np.int32))
    targets = Targets(fg_starts, *out.arrays[:-1])
    module.launch("list_members", (images, 1), foreground, fg_starts, targets.anchors)
    module.launch("list_members", (images, 1), ignored, ignore_starts, out.arrays[-1])
    module.launch("encode_targets", grid_for(images, fg_sizes.max(initial=0)), matching, coder, targets)
    index, gt, iou, deltas, ignore_index = out.download()
    return AnchorMatches(
        index, gt, iou, deltas, fg_offsets, ignore_index, ignore_offsets, best_iou.astype(np.float32)
    )
