"""From RPN maps to proposals: shortlist, decode, rank, cut, suppress."""

from collections.abc import Sequence

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, length, load, store
from rpnprep.kernels.cpu.coder import decode
from rpnprep.kernels.cpu.nms import suppress
from rpnprep.kernels.cpu.ranking import rank
from rpnprep.kernels.cpu.shortlist import EVERYTHING, Shortlist, collect, guess_cutoff
from rpnprep.kernels.interface import Coder, Grids, LevelMaps, ProposalRule, Proposals
from rpnprep.kernels.jit import kernel, unsigned
from rpnprep.support.arrays import Array, Real
from rpnprep.support.ragged import offsets_of


@kernel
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


@kernel
def _cut(order: Array, levels: Array, passes: Array, rule: ProposalRule, counted: Array) -> int:
    """Shorten `order` to each level's top N that pass the filters. `counted` tallies each level's ranks."""
    count = 0
    for row in order:
        level = levels[row]
        order[unsigned(count)] = row
        count += passes[row] & (counted[level] < rule.pre_nms)
        counted[level] += passes[row] | (not rule.filter_first)
    return count


def _propose_image(
    grids: Grids,
    image: int,
    maps: Sequence[LevelMaps],
    bounds: Array,
    rule: ProposalRule,
    coder: Coder,
    into: Shortlist,
) -> tuple[Array, Array]:
    cutoffs = [guess_cutoff(level.scores, rule.pre_nms) for level in maps]
    while True:
        count = 0
        for number, (level, first) in enumerate(zip(maps, grids.levels.tolist(), strict=False)):
            base = grids.base[first:].ravel()
            planes = grids.planes[image, first:]
            count = collect(level.scores, level.deltas, cutoffs[number], base, planes, number, into, count)
        boxes = decode(into.anchors[: 4 * count].reshape(-1, 4), into.deltas[: 4 * count], coder)
        passes = np.empty(count, bool)
        counted = np.zeros(len(maps), np.int64)
        order = rank(into.scores[:count])
        _clip(boxes.ravel(), bounds, rule, coder.offset, passes)
        order = order[: _cut(order, into.levels, passes, rule, counted)]
        keep = suppress(boxes, order, into.levels, len(maps), rule.nms_threshold, coder.offset, rule.post_nms)

        # A guess was too high if its level came up short, and the boxes left out could still get in.
        lowest = into.scores[keep[-1]] if len(keep) == rule.post_nms else EVERYTHING
        short = [
            n for n, tally in enumerate(counted.tolist()) if tally < rule.pre_nms and cutoffs[n] > lowest
        ]
        if not short:
            return boxes.take(keep, axis=0), into.scores[keep]
        for number in short:
            cutoffs[number] = EVERYTHING


def propose(
    grids: Grids, maps: Sequence[Sequence[LevelMaps]], bounds: Array, rule: ProposalRule, coder: Coder
) -> Proposals:
    most = int(grids.num_anchors.max(initial=0))
    anchors, deltas = np.empty((2, 4 * most), np.float32)
    into = Shortlist(
        anchors, deltas, np.empty(most, np.float32), np.empty(most, np.uint8), np.empty(most, np.int32)
    )
    boxes, scores = [np.empty((0, 4), np.float32)], [np.empty(0, np.float32)]
    for image, levels in enumerate(maps):
        kept_boxes, kept_scores = _propose_image(grids, image, levels, bounds[image], rule, coder, into)
        boxes.append(kept_boxes)
        scores.append(kept_scores)
    return Proposals(np.concatenate(boxes), np.concatenate(scores), offsets_of([len(s) for s in scores[1:]]))
