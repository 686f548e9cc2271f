"""`proposal_target_layer`"""

from typing import Any

import numpy as np

from rpnprep.kernels import to_host
from rpnprep.kernels.interface import DeviceArray, Proposals
from rpnprep.layers.arguments import device_of, draw_key, job_for, one_image_objects
from rpnprep.ragged import whole
from rpnprep.stages.dense import dense_roi_targets
from rpnprep.stages.roi_targets import roi_targets


def proposal_target_layer(
    rois: Any,
    gt_boxes: Any,
    gt_ishard: Any,
    dontcare_areas: Any,
    num_classes: int,
    *,
    scores: Any = None,
    seed: int | None = None,
    **settings: Any,
) -> tuple[DeviceArray, ...]:
    """Label and sample one image's RoIs.

    Takes `proposal_layer`'s (N, 5) rows; (G, 5) boxes and classes; (G,) difficult flags or None;
    (D, 4) don't-care areas or None; and the number of classes, K, with the background.

    Returns float32 rois (R, 5) and labels (R, 1), then deltas, inside weights and outside weights
    (R, 4K). Given the proposals' (N,) `scores`, it also returns the RoIs' (R,); 1 for an added object.
    """
    job = job_for(("roi_targets", "boxes", "loss"), settings)
    xp, kernels = device_of(rois, gt_boxes)
    rois, num_classes = device_of().boxes(to_host(rois), "rois", 5), int(num_classes)
    if rois[:, 0].any():
        raise ValueError("rois must be of one image, so its first column must be 0")
    objects, classes = one_image_objects(gt_boxes, gt_ishard, dontcare_areas, job)
    if not all(0 < number < num_classes for number in classes.tolist()):
        raise ValueError(
            f"gt_boxes has classes {sorted(set(classes.tolist()))}; they run from 1 to {num_classes - 1}"
        )
    given = np.ones(len(rois), np.float32) if scores is None else to_host(scores).astype(np.float32).ravel()
    if len(given) != len(rois):
        raise ValueError(f"scores has {len(given)} values for {len(rois)} rois")

    proposals = Proposals(rois[:, 1:].copy(), given, whole(rois))
    sample = roi_targets(proposals, objects, classes, draw_key(seed), job, kernels).sample
    dense = dense_roi_targets(sample.boxes, sample.labels, sample.deltas, num_classes, job)
    drawn = np.zeros((len(sample.boxes), 5), np.float32)
    drawn[:, 1:] = sample.boxes
    results = (
        drawn,
        sample.labels.astype(np.float32)[:, None],
        *dense[2:],
        *([] if scores is None else [sample.scores]),
    )
    return tuple(map(xp.asarray, results))
