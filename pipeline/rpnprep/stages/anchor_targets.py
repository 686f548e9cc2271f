"""The `anchor_targets` table: each variant's labels before sampling, and epoch 0's sample."""

import numpy as np
import pyarrow as pa

from rpnprep.datasets.problems import Problem
from rpnprep.geometry.variants import Variants
from rpnprep.kernels.interface import Kernels
from rpnprep.ops import Rules
from rpnprep.ops.anchor_targets import match_anchors, sample_anchors
from rpnprep.ops.grids import count_inside, make_grids
from rpnprep.stages.seeds import variant_seeds
from rpnprep.store.columns import DELTAS, ListColumn, key_columns, split_columns, to_table
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import owners


def anchor_targets_table(
    variants: Variants, rules: Rules, seed: int, kernels: Kernels
) -> tuple[pa.Table, list[Problem]]:
    keys = variants.keys
    grids = make_grids(rules, variants.resized)
    matches = match_anchors(grids, variants.ground_truth, rules, kernels)
    sample = sample_anchors(grids, matches, variant_seeds(seed, keys, 0, "anchors"), rules)
    inside = count_inside(grids)
    fg = np.diff(matches.fg_offsets)
    columns = {
        **key_columns(keys),
        "num_anchors": grids.num_anchors,
        "num_fg": fg,
        "num_bg": inside - fg - np.diff(matches.ignore_offsets),
        "fg_index": ListColumn(matches.fg_index, matches.fg_offsets),
        "fg_gt": ListColumn(matches.fg_gt, matches.fg_offsets),
        "fg_iou": ListColumn(matches.fg_iou, matches.fg_offsets),
        **split_columns(DELTAS, matches.fg_deltas, matches.fg_offsets),
        "ignore_index": ListColumn(matches.ignore_index, matches.ignore_offsets),
        "gt_best_iou": ListColumn(matches.gt_best_iou, variants.ground_truth.offsets),
        "sample_index": ListColumn(sample.indices, sample.offsets),
        "sample_label": ListColumn(sample.labels, sample.offsets),
    }
    return to_table("anchor_targets", columns), _notes(variants, inside, matches.gt_best_iou)


def _notes(variants: Variants, inside: Array, gt_best_iou: Array) -> list[Problem]:
    untouched = np.bincount(owners(variants.ground_truth.offsets)[gt_best_iou == 0], minlength=len(variants))
    notes = []
    for row in np.flatnonzero((inside == 0) | (untouched > 0)).tolist():
        height, width = variants.resized[row]
        if inside[row] == 0:
            kind = "no_anchor_fits"
            detail = f"no anchor fits inside {width} x {height}, so every label is -1"
        else:
            kind = "object_without_anchor"
            detail = f"{untouched[row]} of its objects touch no usable anchor, so none is positive for them"
        notes.append(variants.problem(row, "anchor_targets", kind, "note", detail))
    return notes
