"""Slow, obvious NumPy versions of the three layers: full matrices, no shortcuts."""

import numpy as np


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


def in_dontcare(boxes, dontcare, rule):
    cover = np.zeros(len(boxes), rule.offset.dtype)
    for shared in intersections(boxes, dontcare, rule.offset).T:
        cover += np.divide(shared, areas(boxes, rule.offset), out=np.zeros_like(shared), where=shared > 0)
    return cover > rule.dontcare_threshold


def _centers(boxes, coder):
    sides = _sides(boxes, coder.offset)
    return ((boxes[:, :2] + boxes[:, 2:]) * 0.5 if coder.midpoint else boxes[:, :2] + 0.5 * sides), sides


def encode(boxes, targets, coder):
    (centers, sides), (to_centers, to_sides) = _centers(boxes, coder), _centers(targets, coder)
    shifts = np.float32([coder.wx, coder.wy]) * (to_centers - centers) / sides
    growth = np.log((to_sides / sides).astype(np.float64)).astype(np.float32)
    return np.hstack([shifts, np.float32([coder.ww, coder.wh]) * growth])


def decode(boxes, deltas, coder):
    centers, sides = _centers(boxes, coder)
    deltas = deltas / np.float32([coder.wx, coder.wy, coder.ww, coder.wh])
    centers = deltas[:, :2] * sides + centers
    sides = np.exp(deltas[:, 2:].clip(coder.low, coder.high).astype(np.float64)).astype(np.float32) * sides
    return np.hstack([centers - 0.5 * sides, centers + 0.5 * sides])


def passes_border(anchors, size, job):
    if job.anchor_targets.border == "off":
        return np.ones(len(anchors), bool)
    margin = job.anchor_targets.border_margin
    return (anchors[:, :2] >= -margin).all(axis=1) & (anchors[:, 2:] < size[::-1] + margin).all(axis=1)


def anchor_labels(anchors, inside, boxes, difficult, dontcare, rule):
    """Per anchor, the label, the matched object and the IoU with it; and per object, the best IoU."""
    iou = overlaps(anchors, boxes, rule.offset)
    if not rule.match_outside:
        iou[~inside] = 0
    best, gt_best = iou.max(axis=1, initial=0), iou.max(axis=0, initial=0)
    matched = iou.argmax(axis=1) if len(boxes) else np.zeros(len(anchors), int)

    labels = np.where(best < rule.bg_threshold, 0, -1).astype(np.int8)
    labels[best >= rule.fg_threshold] = 1
    for gt in np.flatnonzero((gt_best > 0) & (gt_best >= rule.claim_threshold)):
        labels[iou[:, gt] == gt_best[gt]] = 1
        if rule.claimer_wins:
            matched[iou[:, gt] == gt_best[gt]] = gt
    if rule.background_overrides:
        labels[best < rule.bg_threshold] = 0
    for gt in np.flatnonzero(difficult & rule.ignore_difficult & (gt_best > 0)):
        labels[iou[:, gt] >= rule.fg_threshold] = -1
        labels[iou[:, gt].argmax()] = -1
    labels[in_dontcare(anchors, dontcare, rule) | ~inside] = -1
    return labels, matched, (iou[np.arange(len(iou)), matched] if len(boxes) else best), gt_best


def nms(boxes, scores, threshold, offset):
    order, keep = np.argsort(-scores, kind="stable"), []
    while len(order):
        keep.append(order[0])
        order = order[1:][overlaps(boxes[order[1:]], boxes[order[:1]], offset)[:, 0] <= threshold]
    return np.array(keep, np.int64)


def proposals(anchors, maps, bounds, rule, coder):
    """One image's boxes and scores."""
    scores = np.concatenate([level.scores.ravel() for level in maps])
    boxes = decode(anchors, np.concatenate([level.deltas.reshape(-1, 4) for level in maps]), coder)
    boxes = boxes.clip(0, bounds[[0, 1, 0, 1]])
    sides = _sides(boxes, coder.offset)
    with np.errstate(all="ignore"):
        aspect = sides[:, 0] / sides[:, 1]
    passes = (sides >= bounds[2]).all(axis=1) & (aspect >= rule.min_aspect) & (aspect <= rule.max_aspect)

    kept, start = [], 0
    for level in maps:
        order = start + np.argsort(-level.scores.ravel(), kind="stable")
        start += len(order)
        order = (order[passes[order]] if rule.filter_first else order)[: rule.pre_nms]
        order = order[passes[order]]
        kept.append(order[nms(boxes[order], scores[order], rule.nms_threshold, coder.offset)])
    kept = np.sort(np.concatenate(kept))
    kept = kept[np.argsort(-scores[kept], kind="stable")][: rule.post_nms]
    return boxes[kept], scores[kept]


def roi_labels(rois, boxes, difficult, dontcare, rule):
    """Per RoI, the label, the matched object and the IoU with it; and per object, the best IoU."""
    iou = overlaps(rois, boxes, rule.offset)
    best = iou.max(axis=1, initial=0)
    labels = np.where((best >= rule.bg_low) & (best < rule.bg_high), 0, -1).astype(np.int8)
    labels[best >= rule.fg_threshold] = 1
    labels[(iou[:, difficult & rule.ignore_difficult] >= rule.fg_threshold).any(axis=1)] = -1
    labels[in_dontcare(rois, dontcare, rule)] = -1
    matched = iou.argmax(axis=1) if len(boxes) else np.zeros(len(rois), int)
    return labels, matched, best, iou.max(axis=0, initial=0)
