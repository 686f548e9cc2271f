"""An image's detections, as Detectron2 and MMDetection choose them."""

from torch import Tensor

from rpnprep import ops


def best_detections(
    boxes: Tensor,
    scores: Tensor,
    least_score: float,
    nms_threshold: float,
    limit: int | None,
    rules: ops.Rules,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Boxes, scores, classes and RoIs, from (R, 4C) or (R, 4) boxes and scores with the background last."""
    finite = boxes.isfinite().all(dim=1) & scores.isfinite().all(dim=1)
    roi, label = ((scores[:, :-1] > least_score) & finite[:, None]).nonzero().unbind(1)
    boxes = boxes.unflatten(1, (boxes.shape[1] // 4, 4))[roi, label if boxes.shape[1] > 4 else 0]
    scores = scores[roi, label]
    keep = ops.nms(boxes, scores, nms_threshold, groups=label, limit=limit, rules=rules)
    return boxes[keep], scores[keep], label[keep], roi[keep]
