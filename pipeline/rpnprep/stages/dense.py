"""One image's sparse targets, expanded to the dense arrays and weights that losses take."""

from typing import NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.kernels.interface import Array


class DenseAnchorTargets(NamedTuple):
    labels: Array  # (K,) int8: 1 foreground, 0 background, -1 not drawn
    deltas: Array  # (K, 4) float32, like the weights
    inside_weights: Array
    outside_weights: Array


class DenseRoiTargets(NamedTuple):
    rois: Array  # (R, 4) float32, resized pixels
    labels: Array  # (R,) int32; 0 is background
    deltas: Array  # (R, 4 * classes) float32, like the weights, with one class's four filled
    inside_weights: Array
    outside_weights: Array


def outside_weights(labels: Array, job: Job) -> Array:
    """The float32 weight of each drawn anchor's box loss, from its label."""
    fg = int(np.count_nonzero(labels))
    bg, share = len(labels) - fg, job.loss.positive_weight
    by_label = {
        "foreground": (0, 1),
        "sample": (1 / max(len(labels), 1),) * 2,
        "balanced": ((1 - share) / max(bg, 1), share / max(fg, 1)),
        "batch": (1 / job.anchor_targets.batch_size,) * 2,
        "sample_floored": (1 / (max(fg, 1) + max(bg, 1)),) * 2,
    }
    return np.array(by_label[job.loss.anchor_outside], np.float32)[labels]


def dense_anchor_targets(
    count: int, drawn: Array, labels: Array, regressed: Array | slice, deltas: Array, job: Job
) -> DenseAnchorTargets:
    """`count` anchors, of which those `drawn` have `labels`, and those `regressed` have `deltas`."""
    floats = np.zeros((3, count, 4), np.float32)
    dense = DenseAnchorTargets(np.full(count, -1, np.int8), floats[0], floats[1], floats[2])
    dense.labels[drawn] = labels
    _rows(dense.deltas)[regressed] = _rows(deltas)
    dense.inside_weights[drawn[labels == 1]] = job.loss.anchor_inside
    _rows(dense.outside_weights)[drawn] = _rows(outside_weights(labels, job).repeat(4))
    return dense


def dense_roi_targets(
    rois: Array, labels: Array, deltas: Array, num_classes: int, job: Job
) -> DenseRoiTargets:
    """`num_classes` counts the background."""
    fg, inside = np.flatnonzero(labels), np.array(job.loss.roi_inside, np.float32)
    dense = np.zeros((3, len(labels), num_classes, 4), np.float32)
    for array, values in zip(dense, (deltas[fg], inside, inside > 0), strict=True):
        array[fg, labels[fg]] = values
    return DenseRoiTargets(rois, labels, *dense.reshape(3, len(labels), 4 * num_classes))


def _rows(values: Array) -> Array:
    """Each four floats as one item, which NumPy scatters several times faster than rows."""
    return values.reshape(-1).view(np.complex128)
