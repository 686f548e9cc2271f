"""Anchor targets: which anchors are foreground or background, what they regress to, and a draw of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rpnprep.config import Job
from rpnprep.geometry.grids import count_inside, make_grids
from rpnprep.geometry.variants import Variants
from rpnprep.kernels import rules
from rpnprep.kernels.interface import AnchorMatches, Array, Grids, Kernels, Objects
from rpnprep.problems import Problem
from rpnprep.ragged import owners
from rpnprep.sampling.anchors import AnchorPools, AnchorSample, draw_anchors
from rpnprep.sampling.generator import draw_keys
from rpnprep.store.columns import DELTAS, Lists, key_columns, spread, to_table


class AnchorTargets(NamedTuple):
    matches: AnchorMatches
    sample: AnchorSample


def anchor_targets(grids: Grids, objects: Objects, keys: Array, job: Job, kernels: Kernels) -> AnchorTargets:
    """Match a batch, and draw from each image with its entry of `keys`."""
    matches = kernels.match_anchors(grids, objects, rules.anchor_rule(job), rules.anchor_coder(job))
    pools = AnchorPools(matches.fg_index, matches.fg_offsets, matches.ignore_index, matches.ignore_offsets)
    return AnchorTargets(matches, draw_anchors(grids, pools, keys, job.anchor_targets))


def anchor_targets_table(variants: Variants, job: Job, kernels: Kernels) -> tuple[pa.Table, list[Problem]]:
    grids, keys = make_grids(job, variants.resized), variants.keys
    matches, sample = anchor_targets(
        grids, variants.objects, draw_keys(job.seed, keys, 0, "anchors"), job, kernels
    )
    inside, fg = count_inside(grids), np.diff(matches.fg_offsets)
    columns = {
        **key_columns(keys),
        "num_anchors": grids.num_anchors,
        "num_fg": fg,
        "num_bg": inside - fg - np.diff(matches.ignore_offsets),
        "fg_index": Lists(matches.fg_index, matches.fg_offsets),
        "fg_gt": Lists(matches.fg_gt, matches.fg_offsets),
        "fg_iou": Lists(matches.fg_iou, matches.fg_offsets),
        **spread(DELTAS, matches.fg_deltas, matches.fg_offsets),
        "ignore_index": Lists(matches.ignore_index, matches.ignore_offsets),
        "gt_best_iou": Lists(matches.gt_best_iou, variants.objects.offsets),
        "sample_index": Lists(sample.indices, sample.offsets),
        "sample_label": Lists(sample.labels, sample.offsets),
    }
    return to_table("anchor_targets", columns), _notes(variants, inside, matches.gt_best_iou)


def _notes(variants: Variants, inside: Array, gt_best_iou: Array) -> list[Problem]:
    untouched = np.bincount(owners(variants.objects.offsets)[gt_best_iou == 0], minlength=len(variants))
    notes = []
    for row in np.flatnonzero((inside == 0) | (untouched > 0)).tolist():
        height, width = variants.resized[row]
        if inside[row] == 0:
            kind, detail = "no_anchor_fits", f"no anchor fits inside {width} x {height}, so every label is -1"
        else:
            kind = "object_without_anchor"
            detail = f"{untouched[row]} of its objects touch no usable anchor, so none is positive for them"
        notes.append(variants.problem(row, "anchor_targets", kind, "note", detail))
    return notes
