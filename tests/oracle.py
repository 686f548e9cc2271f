"""Slow, obvious NumPy versions of the three layers: full matrices, no shortcuts.

They read a job's settings, never the product's `Rules`, so a setting that does not reach a kernel shows.
"""

import numpy as np

SIZE_CAP = np.float32(np.log(1000 / 16))


def iou_offset(job):
    return np.dtype(job.boxes.iou_dtype).type(job.boxes.inclusive)


def _sides(boxes, offset):
    return boxes[..., 2:] - boxes[..., :2] + offset


def intersections(boxes, others, offset):
    a, b = boxes.astype(offset.dtype)[:, None], others.astype(offset.dtype)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + offset
    return sides.clip(min=0).prod(axis=2)


def areas(boxes, offset):
    return _sides(boxes.astype(offset.dtype), offset).prod(axis=1)


def overlaps(boxes, others, offset):
    shared = intersections(boxes, others, offset)
    union = areas(boxes, offset)[:, None] + areas(others, offset) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def in_dontcare(boxes, dontcare, job):
    offset = iou_offset(job)
    cover = np.zeros(len(boxes), offset.dtype)
    for shared in intersections(boxes, dontcare, offset).T:
        cover += np.divide(shared, areas(boxes, offset), out=np.zeros_like(shared), where=shared > 0)
    return cover > job.boxes.dontcare_threshold


def _centers(boxes, job):
    sides = _sides(boxes, np.float32(job.boxes.inclusive))
    if job.boxes.center == "midpoint":
        return (boxes[:, :2] + boxes[:, 2:]) * 0.5, sides
    return boxes[:, :2] + 0.5 * sides, sides


def encode(boxes, targets, job, section="anchor_targets"):
    weights = np.float32(getattr(job, section).coder_weights)
    centers, sides = _centers(boxes, job)
    to_centers, to_sides = _centers(targets, job)
    growth = np.log((to_sides / sides).astype(np.float64)).astype(np.float32)
    return np.hstack([weights[:2] * (to_centers - centers) / sides, weights[2:] * growth])


def decode(boxes, deltas, job, section="anchor_targets"):
    centers, sides = _centers(boxes, job)
    deltas = deltas / np.float32(getattr(job, section).coder_weights)
    centers = deltas[:, :2] * sides + centers
    growth = deltas[:, 2:].clip(-SIZE_CAP if job.proposals.cap_shrinking else None, SIZE_CAP)
    sides = np.exp(growth.astype(np.float64)).astype(np.float32) * sides
    return np.hstack([centers - 0.5 * sides, centers + 0.5 * sides])


def passes_border(anchors, size, job):
    if job.anchor_targets.border == "off":
        return np.ones(len(anchors), bool)
    margin = job.anchor_targets.border_margin
    return (anchors[:, :2] >= -margin).all(axis=1) & (anchors[:, 2:] < size[::-1] + margin).all(axis=1)


def off_the_padding(grid_shapes, size, job):
    """Which anchors of a canvas's grids the padding rule leaves to an image of this size."""
    own_canvas = np.ceil(np.divide(size, job.image.pad_to)) * job.image.pad_to
    levels = []
    for shape, stride in zip(grid_shapes, job.anchors.strides, strict=True):
        row, col, _ = np.indices(shape)
        levels.append(((row * stride < own_canvas[0]) & (col * stride < own_canvas[1])).ravel())
    return np.concatenate(levels) | (job.anchor_targets.padding == "use")


def anchor_labels(anchors, inside, boxes, difficult, dontcare, job, own=None):
    """Per anchor, the label, the matched object and the IoU with it; and per object, the best IoU."""
    settings = job.anchor_targets
    own = np.ones(len(anchors), bool) if own is None else own
    iou = overlaps(anchors, boxes, iou_offset(job))
    iou[~own if settings.border == "after_matching" else ~(own & inside)] = 0
    best, gt_best = iou.max(axis=1, initial=0), iou.max(axis=0, initial=0)
    matched = iou.argmax(axis=1) if len(boxes) else np.zeros(len(anchors), int)

    labels = np.where(best < settings.bg_threshold, 0, -1).astype(np.int8)
    labels[best >= settings.fg_threshold] = 1
    for gt in np.flatnonzero(
        settings.best_anchor & (gt_best > 0) & (gt_best >= settings.best_anchor_min_iou)
    ):
        labels[iou[:, gt] == gt_best[gt]] = 1
        if settings.best_anchor_target == "claimer":
            matched[iou[:, gt] == gt_best[gt]] = gt
    if settings.background_overrides:
        labels[best < settings.bg_threshold] = 0
    for gt in np.flatnonzero(difficult & (job.boxes.difficult == "ignore") & (gt_best > 0)):
        labels[iou[:, gt] >= settings.fg_threshold] = -1
        labels[iou[:, gt].argmax()] = -1
    labels[in_dontcare(anchors, dontcare, job) | ~inside | ~own] = -1
    return labels, matched, (iou[np.arange(len(iou)), matched] if len(boxes) else best), gt_best


def nms(boxes, scores, threshold, offset, groups=None):
    groups = np.zeros(len(boxes)) if groups is None else groups
    order = np.argsort(-scores, kind="stable")
    keep = []
    while len(order):
        best, order = order[0], order[1:]
        keep.append(best)
        apart = overlaps(boxes[order], boxes[[best]], offset)[:, 0] <= threshold
        order = order[apart | (groups[order] != groups[best])]
    return np.array(keep, np.int64)


def proposals(anchors, maps, size, scale, job):
    """One image's boxes and scores."""
    settings = job.proposals
    offset = np.float32(job.boxes.inclusive)
    pre_nms, post_nms = (getattr(settings, f"{settings.mode}_{when}_nms") for when in ("pre", "post"))
    scores = np.concatenate([level.scores.ravel() for level in maps])
    boxes = decode(anchors, np.concatenate([level.deltas.reshape(-1, 4) for level in maps]), job)
    boxes = boxes.clip(0, np.float32(size)[[1, 0, 1, 0]] - offset)
    sides = _sides(boxes, offset)
    least = np.float32(settings.min_size) * np.float32(scale if settings.min_size_frame == "original" else 1)
    passes = ((sides >= least) & (sides > 0)).all(axis=1)
    if settings.aspect_range:
        with np.errstate(all="ignore"):
            aspect = sides[:, 0] / sides[:, 1]
        passes &= (aspect >= settings.aspect_range[0]) & (aspect <= settings.aspect_range[1])

    threshold = np.dtype(settings.nms_threshold_dtype).type(settings.nms_threshold)
    kept, start = [], 0
    for level in maps:
        order = start + np.argsort(-level.scores.ravel(), kind="stable")
        start += len(order)
        order = (order[passes[order]] if settings.filter_first else order)[: pre_nms if pre_nms > 0 else None]
        order = order[passes[order]]
        kept.append(order[nms(boxes[order], scores[order], threshold, offset)])
    kept = np.sort(np.concatenate(kept))
    kept = kept[np.argsort(-scores[kept], kind="stable")][: post_nms if post_nms > 0 else None]
    if settings.sigmoid and job.rpn.scores == "logits":
        scores = (1 / (1 + np.exp(-scores.astype(np.float64)))).astype(np.float32)
    return boxes[kept], scores[kept]


def roi_labels(rois, boxes, difficult, dontcare, job):
    """Per RoI, the label, the matched object and the IoU with it; and per object, the best IoU."""
    settings = job.roi_targets
    iou = overlaps(rois, boxes, iou_offset(job))
    best = iou.max(axis=1, initial=0)
    labels = np.where((best >= settings.bg_range[0]) & (best < settings.bg_range[1]), 0, -1).astype(np.int8)
    labels[best >= settings.fg_threshold] = 1
    labels[(iou[:, difficult & (job.boxes.difficult == "ignore")] >= settings.fg_threshold).any(axis=1)] = -1
    labels[in_dontcare(rois, dontcare, job)] = -1
    matched = iou.argmax(axis=1) if len(boxes) else np.zeros(len(rois), int)
    return labels, matched, best, iou.max(axis=0, initial=0)
