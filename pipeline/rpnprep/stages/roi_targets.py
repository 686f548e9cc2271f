"""RoI targets: which proposals and added objects train the detection head, as what, and towards where."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rpnprep import ragged
from rpnprep.config import Job
from rpnprep.geometry.variants import Variants
from rpnprep.kernels import rules, to_host
from rpnprep.kernels.interface import FOREGROUND, IGNORED, Array, Kernels, Objects, Proposals, RoiMatches
from rpnprep.sampling.generator import draw_keys, uniform
from rpnprep.sampling.rois import draw_rois
from rpnprep.store.columns import BOX, DELTAS, Lists, from_table, gather, key_columns, spread, to_table

JITTER_POSITION = 1 << 32  # where an image's random stream holds its jitter, far past its draw


class RoiSample(NamedTuple):
    boxes: Array  # (R, 4), resized pixels
    scores: Array  # 1 for an added object
    labels: Array  # int32 class; 0 is background
    gt: Array  # int32 object within the image; -1 for background
    iou: Array
    deltas: Array  # (R, 4); 0 for background
    offsets: Array


class RoiTargets(NamedTuple):
    matches: RoiMatches  # of the proposals alone
    sample: RoiSample


def roi_targets(
    proposals: Proposals, objects: Objects, classes: Array, keys: Array, job: Job, kernels: Kernels
) -> RoiTargets:
    """Label a batch's proposals and added objects, and draw from each image with its entry of `keys`."""
    settings, rule = job.roi_targets, rules.roi_rule(job)
    matches = kernels.match_rois(proposals.boxes, proposals.offsets, objects, rule)
    added, added_offsets, own_gt = _added_objects(objects, keys, job)
    added_matches = kernels.match_rois(added, added_offsets, objects, rule)
    if (
        settings.add_objects == "prepend"
    ):  # so of two equal objects, the second does not take the first's class
        added_matches = added_matches._replace(gt=np.where(own_gt >= 0, own_gt, added_matches.gt))

    # Each candidate is numbered by its place among all the proposals, followed by all the added objects.
    labels = np.concatenate([matches.label, added_matches.label])
    drawn, offsets = draw_rois(
        labels, proposals.offsets, added_offsets + len(proposals.boxes), keys, settings
    )
    boxes = np.concatenate([proposals.boxes, added]).take(drawn, axis=0)
    scores = np.concatenate([proposals.scores, np.ones(len(added), np.float32)])[drawn]
    iou = np.concatenate([matches.iou, added_matches.iou])[drawn]

    fg, fg_offsets = ragged.select(offsets, labels[drawn] == FOREGROUND)
    gt, names = np.full(len(drawn), -1, np.int32), np.zeros(len(drawn), np.int32)
    gt[fg] = np.concatenate([matches.gt, added_matches.gt])[drawn[fg]]
    targets = gt[fg] + objects.offsets[ragged.owners(fg_offsets)]
    names[fg] = classes[targets]
    deltas = np.zeros_like(boxes)
    pairs = boxes.take(fg, axis=0), objects.boxes.take(targets, axis=0)
    deltas[fg] = to_host(kernels.encode(*pairs, rules.roi_coder(job)))
    return RoiTargets(matches, RoiSample(boxes, scores, names, gt, iou, deltas, offsets))


def _added_objects(objects: Objects, keys: Array, job: Job) -> tuple[Array, Array, Array]:
    """Each image's objects and then their jittered copies; offsets; and each one's object, -1 if a copy."""
    masked = objects.difficult & (job.boxes.difficult == "ignore")
    rows, offsets = ragged.select(objects.offsets, ~masked & (job.roi_targets.add_objects != "off"))
    boxes, image = objects.boxes[rows], ragged.owners(offsets)
    own_gt = (rows - objects.offsets[image]).astype(np.int32)
    if not job.roi_targets.jitter:
        return boxes, offsets, own_gt

    positions = JITTER_POSITION + 2 * own_gt[:, None].astype(np.int64) + (0, 1)
    shifts = uniform(keys[image].repeat(2), positions.ravel()).reshape(-1, 2) - np.float32(0.5)
    shifts *= job.roi_targets.jitter * (boxes[:, 2:] - boxes[:, :2] + job.boxes.inclusive)
    order = np.argsort(np.concatenate([image, image]), kind="stable")
    boxes = np.concatenate([boxes, boxes + shifts[:, [0, 1, 0, 1]]])
    return boxes[order], 2 * offsets, np.concatenate([own_gt, np.full_like(own_gt, -1)])[order]


def roi_targets_table(variants: Variants, proposals_table: pa.Table, job: Job, kernels: Kernels) -> pa.Table:
    """`proposals_table` has a row for each of `variants`."""
    stored, keys = from_table(proposals_table), variants.keys
    proposals = Proposals(gather(stored, BOX).values, stored["score"].values, stored["score"].offsets)
    streams = draw_keys(job.seed, keys, 0, "rois")
    matches, sample = roi_targets(proposals, variants.objects, variants.classes, streams, job, kernels)

    def ranks(label: int) -> tuple[Array, Lists]:
        rows, offsets = ragged.select(proposals.offsets, matches.label == label)
        return rows, Lists(rows - proposals.offsets[ragged.owners(offsets)], offsets)

    fg, fg_ranks = ranks(FOREGROUND)
    drawn = {"score": sample.scores, "label": sample.labels, "gt": sample.gt, "iou": sample.iou}
    columns = {
        **key_columns(keys),
        "fg_rank": fg_ranks,
        "fg_gt": Lists(matches.gt[fg], fg_ranks.offsets),
        "ignore_rank": ranks(IGNORED)[1],
        **spread(BOX, sample.boxes, sample.offsets),
        **{name: Lists(values, sample.offsets) for name, values in drawn.items()},
        **spread(DELTAS, sample.deltas, sample.offsets),
    }
    return to_table("roi_targets", columns)
