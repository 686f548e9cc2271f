"""`anchor_target_layer`"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.config.caching import per_job
from rpnprep.geometry.grids import image_grids, inside_anchors, level_shapes
from rpnprep.kernels import rules, to_host
from rpnprep.kernels.interface import Array, DeviceArray
from rpnprep.layers.arguments import device_of, draw_key, image_info, job_for, map_grids, one_image_objects
from rpnprep.ragged import whole
from rpnprep.stages.anchor_targets import anchor_targets
from rpnprep.stages.dense import dense_anchor_targets


def anchor_target_layer(
    rpn_cls_score: Any,
    gt_boxes: Any,
    gt_ishard: Any,
    dontcare_areas: Any,
    im_info: Any,
    feat_stride: int | Sequence[int] = 16,
    anchor_scales: Sequence[float] = (8, 16, 32),
    *,
    seed: int | None = None,
    **settings: Any,
) -> tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray]:
    """Label and sample one image's anchors.

    Takes a (1, H, W, 2A) map, of which only the shape is used; (G, 5) boxes and classes; (G,) difficult
    flags or None; (D, 4) don't-care areas or None; and [[height, width, scale]].

    Returns float32 labels (1, H, W, A), which are 1, 0 or -1, then deltas, inside weights and outside
    weights (1, H, W, 4A). Every anchor inside the image has the deltas to its best object.
    """
    sections = ("anchor_targets", "anchors", "boxes", "loss", "rpn")
    job = job_for(sections, {"strides": feat_stride, "scales": anchor_scales, **settings})
    xp, kernels = device_of(rpn_cls_score, gt_boxes)
    height, width, _ = image_info(im_info)
    grids = map_grids(rpn_cls_score, "rpn_cls_score", height, width, job)
    objects, _ = one_image_objects(gt_boxes, gt_ishard, dontcare_areas, job)
    matches, sample = anchor_targets(grids, objects, draw_key(seed), job, kernels)

    cells = level_shapes(grids, 0)[0][:2]
    index, anchors = _inside(job, height, width, cells)
    if len(objects.boxes):
        plain = objects._replace(areas=objects.areas[:0], area_offsets=np.zeros(2, np.int64))
        best = kernels.match_rois(anchors, whole(anchors), plain, rules.roi_rule(job)).gt
        deltas = to_host(kernels.encode(anchors, objects.boxes.take(best, axis=0), rules.anchor_coder(job)))
    else:
        deltas = np.zeros_like(anchors)
    dense = dense_anchor_targets(grids.num_anchors[0], sample.indices, sample.labels, index, deltas, job)
    dense.deltas[matches.fg_index] = matches.fg_deltas  # a preset may send a best anchor to another object
    labels, *others = (xp.asarray(array).reshape(1, *cells, -1 if all(cells) else 0) for array in dense)
    return labels.astype(np.float32), *others


@per_job(256)
def _inside(job: Job, height: int, width: int, cells: tuple[int, int]) -> tuple[Array | slice, Array]:
    grids = image_grids(job, height, width, cells)
    index, anchors = inside_anchors(grids, 0)
    return slice(None) if len(index) == grids.num_anchors[0] else index, anchors  # a copy beats a scatter
