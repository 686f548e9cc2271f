"""The `roi_targets` table: each variant's labels before sampling, and epoch 0's sample."""

import pyarrow as pa

from rpnprep.geometry.variants import Variants
from rpnprep.kernels.interface import FOREGROUND, IGNORED, Kernels, Proposals
from rpnprep.ops import Rules
from rpnprep.ops.roi_targets import match_rois, sample_rois
from rpnprep.stages.seeds import variant_seeds
from rpnprep.store.columns import (
    BOX,
    DELTAS,
    ListColumn,
    from_table,
    join_columns,
    key_columns,
    split_columns,
    to_table,
)
from rpnprep.support import ragged
from rpnprep.support.arrays import Array


def roi_targets_table(
    variants: Variants, proposals_table: pa.Table, rules: Rules, seed: int, kernels: Kernels
) -> pa.Table:
    """`proposals_table` has a row for each of `variants`."""
    keys = variants.keys
    stored = from_table(proposals_table)
    proposals = Proposals(join_columns(stored, BOX).values, stored["score"].values, stored["score"].offsets)
    matches = match_rois(proposals, variants.ground_truth, rules, kernels)
    seeds = variant_seeds(seed, keys, 0, "rois")
    sample, offsets = sample_rois(
        proposals, matches, variants.ground_truth, variants.classes, seeds, rules, kernels
    )

    def ranks(label: int) -> tuple[Array, ListColumn]:
        rows, own_offsets = ragged.select(proposals.offsets, matches.label == label)
        return rows, ListColumn(rows - proposals.offsets[ragged.owners(own_offsets)], own_offsets)

    fg, fg_ranks = ranks(FOREGROUND)
    sampled = {"score": sample.scores, "label": sample.labels, "gt": sample.gt, "iou": sample.iou}
    columns = {
        **key_columns(keys),
        "fg_rank": fg_ranks,
        "fg_gt": ListColumn(matches.gt[fg], fg_ranks.offsets),
        "ignore_rank": ranks(IGNORED)[1],
        **split_columns(BOX, sample.rois, offsets),
        **{name: ListColumn(values, offsets) for name, values in sampled.items()},
        **split_columns(DELTAS, sample.deltas, offsets),
    }
    return to_table("roi_targets", columns)
