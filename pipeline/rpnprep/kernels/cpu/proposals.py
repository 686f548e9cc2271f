"""From RPN maps to proposals: shortlist, rank, decode, cut, suppress."""

from collections.abc import Sequence

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, length, load, store
from rpnprep.kernels.cpu.coder import decode_into
from rpnprep.kernels.cpu.nms import suppress
from rpnprep.kernels.cpu.ranking import rank
from rpnprep.kernels.cpu.scratch import PerThread
from rpnprep.kernels.cpu.shortlist import EVERYTHING, Shortlist, collect, empty_shortlist
from rpnprep.kernels.interface import NO_LIMIT, Coder, Grids, LevelMaps, ProposalRule, Proposals
from rpnprep.kernels.jit import inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real

SHORTLISTS = PerThread(empty_shortlist)


@inline
def _clip(boxes: Array, bounds: Array, rule: ProposalRule, offset: Real, passes: Array) -> None:
    right, bottom, least = bounds[0], bounds[1], bounds[2]
    for row in range(len(passes)):
        x1, y1, x2, y2 = load(boxes, row)
        x1, x2 = min(max(x1, ZERO), right), min(max(x2, ZERO), right)
        y1, y2 = min(max(y1, ZERO), bottom), min(max(y2, ZERO), bottom)
        store(boxes, row, (x1, y1, x2, y2))
        width, height = length(x1, x2, offset), length(y1, y2, offset)
        in_proportion = (width / height >= rule.aspect_range_low) & (width / height <= rule.aspect_range_high)
        passes[row] = (width >= least) & (height >= least) & in_proportion


@inline
def _cut(order: Array, levels: Array, passes: Array, rule: ProposalRule, counted: Array) -> int:
    """Shorten `order` to each level's top N that pass the filters. `counted` tallies each level's ranks."""
    count = 0
    for row in order:
        level = levels[row]
        order[unsigned(count)] = row
        count += passes[row] & (counted[level] < rule.pre_nms)
        counted[level] += passes[row] | (not rule.filter_first)
    return count


@kernel
def _decode_and_cut(
    shortlist: Shortlist, order: Array, bounds: Array, rule: ProposalRule, coder: Coder, counted: Array
) -> int:
    """Turn the shortlist's anchors into clipped boxes, in place, and return the new length of `order`."""
    boxes, passes = shortlist.anchors[: 4 * len(order)], shortlist.cols[: len(order)]
    decode_into(boxes, shortlist.deltas, coder)
    _clip(boxes, bounds, rule, coder.offset, passes)
    return _cut(order, shortlist.levels, passes, rule, counted)


def _propose_image(
    grids: Grids, image: int, maps: Sequence[LevelMaps], bounds: Array, rule: ProposalRule, coder: Coder
) -> tuple[Array, Array]:
    shortlist = SHORTLISTS.get(int(grids.num_anchors[image]))
    wanted = [rule.pre_nms] * len(maps)
    while True:
        count, cutoffs = 0, []
        for number, (level, first) in enumerate(zip(maps, grids.levels.tolist(), strict=False)):
            base, planes = grids.base[first:].ravel(), grids.planes[image, first:]
            count, cutoff = collect(*level, wanted[number], base, planes, number, shortlist, count)
            cutoffs.append(cutoff)
        order, counted = rank(shortlist.scores[:count]), np.zeros(len(maps), np.int64)
        order = order[: _decode_and_cut(shortlist, order, bounds, rule, coder, counted)]
        boxes = shortlist.anchors[: 4 * count].reshape(-1, 4)
        keep = suppress(
            boxes, order, shortlist.levels, len(maps), rule.nms_threshold, coder.offset, rule.post_nms
        )
        scores = shortlist.scores.take(keep)

        # A cutoff was too high if its level came up short, and the boxes left out could still get in.
        lowest = float(scores[-1] if len(keep) == rule.post_nms else EVERYTHING)
        short = [
            n for n, tally in enumerate(counted.tolist()) if tally < rule.pre_nms and cutoffs[n] > lowest
        ]
        if not short:
            return boxes.take(keep, axis=0), scores
        for number in short:
            wanted[number] = NO_LIMIT


def propose(
    grids: Grids, maps: Sequence[Sequence[LevelMaps]], bounds: Array, rule: ProposalRule, coder: Coder
) -> Proposals:
    boxes, scores, offsets = [np.empty((0, 4), np.float32)], [np.empty(0, np.float32)], [0]
    for image, levels in enumerate(maps):
        kept_boxes, kept_scores = _propose_image(grids, image, levels, bounds[image], rule, coder)
        boxes.append(kept_boxes)
        scores.append(kept_scores)
        offsets.append(offsets[-1] + len(kept_scores))
    return Proposals(np.concatenate(boxes), np.concatenate(scores), np.array(offsets, np.int64))
