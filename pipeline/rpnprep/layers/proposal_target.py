"""`proposal_target_layer`"""

from typing import Any

import numpy as np

from rpnprep import ops
from rpnprep.layers.arguments import ON_OBJECTS, Keywords, annotations, image_seed, rows_of, with_batch_index
from rpnprep.ops.arguments import whole_numbers
from rpnprep.ops.array_kinds import AnyArray, kind_of, to_numpy

KEYWORDS = Keywords("roi_targets", *ON_OBJECTS, "loss.roi_inside")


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
) -> tuple[AnyArray, ...]:
    """Label and sample one image's RoIs.

    Takes `proposal_layer`'s (N, 5) rows; (G, 5) boxes and classes; (G,) difficult flags or None;
    (D, 4) don't-care areas or None; and the number of classes, K, with the background.

    Returns float32 rois (R, 5) and labels (R, 1), then deltas, inside weights and outside weights
    (R, 4K). Given the proposals' (N,) `scores`, it also returns the RoIs' (R,); 1 for an added object.
    """
    rules = KEYWORDS.rules(settings)
    kind = kind_of(rois, gt_boxes)
    rois = rows_of(to_numpy(rois), "rois", 5)
    if rois[:, 0].any():
        raise ValueError("rois must be of one image, so its first column must be 0")
    gt, masks = annotations(gt_boxes, gt_ishard, dontcare_areas)
    classes = whole_numbers(gt[:, 4], "the last column of gt_boxes, the class,")
    num_classes = whole_numbers(num_classes, "num_classes").item()
    if not all(0 < number < num_classes for number in classes.tolist()):
        raise ValueError(
            f"gt_boxes has classes {sorted(set(classes.tolist()))}; they run from 1 to {num_classes - 1}"
        )

    given = None if scores is None else [to_numpy(scores).ravel()]
    proposals = kind.give(np.array(rois[:, 1:], np.float32))  # they decide the device
    targets = ops.roi_targets(
        [proposals], [gt[:, :4]], [classes], rules, seed=image_seed(seed), scores=given, **masks
    )
    (dense,) = targets.dense(num_classes)
    sampled = kind.give(with_batch_index(to_numpy(dense.rois)))
    labels = kind.give(to_numpy(dense.labels).astype(np.float32)[:, None])
    return sampled, labels, *dense[2:], *([] if scores is None else [targets.sampled()[0].scores])
