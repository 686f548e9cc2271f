"""From RPN maps to proposals: shortlist, decode, rank, cut, suppress."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, length, load, store
from rpnprep.kernels.cpu.coder import decode
from rpnprep.kernels.cpu.nms import rank_key, suppress
from rpnprep.kernels.cpu.windows import anchor_at
from rpnprep.kernels.interface import Array, Coder, Grids, LevelMaps, ProposalRule, Proposals, Real
from rpnprep.kernels.jit import at, kernel
from rpnprep.ragged import offsets_of

SAMPLE_EVERY = 17  # cells; prime, so that it does not line up with a grid's width


class Shortlist(NamedTuple):
    """Anchors that may make the top-N cut, in index order."""

    anchors: Array  # flat, like deltas
    deltas: Array
    scores: Array
    levels: Array


@kernel
def _collect(
    scores: Array,
    deltas: Array,
    cutoff: Real,
    base: Array,
    planes: Array,
    level: int,
    out: Shortlist,
    count: int,
) -> int:
    """Append a level's anchors that score at least `cutoff`."""
    plane = planes[0]
    for row in range(plane.rows):
        for col in range(plane.cols):
            cell = at(row * plane.cols + col)
            for shape in range(plane.per_cell):
                if scores[cell, shape] >= cutoff:
                    own = deltas[cell, shape]
                    store(out.anchors, count, anchor_at(load(base, shape), plane, row, col))
                    store(out.deltas, count, (own[0], own[1], own[2], own[3]))
                    out.scores[at(count)], out.levels[at(count)] = scores[cell, shape], level
                    count += 1
    return count


def _cutoff(scores: Array, wanted: int) -> np.float32:
    """A score that somewhat more than `wanted` anchors should reach, judged from a sample."""
    sample = scores[::SAMPLE_EVERY]
    rank = int(1.25 * wanted / SAMPLE_EVERY) + 32
    if rank >= sample.size:
        return np.float32(-np.inf)
    return np.partition(sample, sample.size - rank, axis=None)[sample.size - rank]


@kernel
def _clip_and_rank(
    boxes: Array, scores: Array, bounds: Array, rule: ProposalRule, offset: Real, passes: Array, keys: Array
) -> None:
    right, bottom, least = bounds[0], bounds[1], bounds[2]
    for row in range(len(keys)):
        x1, y1, x2, y2 = load(boxes, row)
        x1, x2 = min(max(x1, ZERO), right), min(max(x2, ZERO), right)
        y1, y2 = min(max(y1, ZERO), bottom), min(max(y2, ZERO), bottom)
        store(boxes, row, (x1, y1, x2, y2))
        width, height = length(x1, x2, offset), length(y1, y2, offset)
        in_proportion = (width / height >= rule.min_aspect) & (width / height <= rule.max_aspect)
        passes[row] = (width >= least) & (height >= least) & in_proportion
        keys[row] = rank_key(scores[row], row)


@kernel
def _cut(keys: Array, levels: Array, passes: Array, rule: ProposalRule, counted: Array, order: Array) -> int:
    """List each level's top N that pass the filters, best first. `counted` tallies each level's ranks."""
    count = 0
    for key in keys:
        row = at(key & 0xFFFFFFFF)
        level = levels[row]
        order[at(count)] = row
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
    cutoffs = [_cutoff(level.scores, rule.pre_nms) for level in maps]
    while True:
        count = 0
        for number, (level, first) in enumerate(zip(maps, grids.levels.tolist(), strict=False)):
            base, planes = grids.base[first:].ravel(), grids.planes[image, first:]
            count = _collect(level.scores, level.deltas, cutoffs[number], base, planes, number, into, count)
        boxes = decode(into.anchors[: 4 * count].reshape(-1, 4), into.deltas[: 4 * count], coder)
        passes, keys = np.empty(count, bool), np.empty(count, np.int64)
        _clip_and_rank(boxes.ravel(), into.scores, bounds, rule, coder.offset, passes, keys)
        keys.sort()
        counted, order = np.zeros(len(maps), np.int64), np.empty(count, np.int32)
        order = order[: _cut(keys, into.levels, passes, rule, counted, order)]
        keep = suppress(boxes, order, into.levels, len(maps), rule.nms_threshold, coder.offset, rule.post_nms)

        # The cutoffs were guesses. One was too high if its level came up short: take all of that level.
        short = [
            n for n, tally in enumerate(counted.tolist()) if tally < rule.pre_nms and cutoffs[n] > -np.inf
        ]
        if not short:
            return boxes.take(keep, axis=0), into.scores[keep]
        for number in short:
            cutoffs[number] = np.float32(-np.inf)


def propose(
    grids: Grids, maps: Sequence[Sequence[LevelMaps]], bounds: Array, rule: ProposalRule, coder: Coder
) -> Proposals:
    most = int(grids.num_anchors.max(initial=0))
    anchors, deltas = np.empty((2, 4 * most), np.float32)
    into = Shortlist(anchors, deltas, np.empty(most, np.float32), np.empty(most, np.uint8))
    boxes, scores = [np.empty((0, 4), np.float32)], [np.empty(0, np.float32)]
    for image, levels in enumerate(maps):
        kept_boxes, kept_scores = _propose_image(grids, image, levels, bounds[image], rule, coder, into)
        boxes.append(kept_boxes)
        scores.append(kept_scores)
    return Proposals(np.concatenate(boxes), np.concatenate(scores), offsets_of([len(s) for s in scores[1:]]))
