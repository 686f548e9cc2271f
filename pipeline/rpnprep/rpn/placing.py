"""Scale and mirror a picture's boxes to one of its variants, as the frameworks do with stored proposals."""

import numpy as np

from rpnprep.geometry.resize import box_scales, place_boxes
from rpnprep.ops import Rules
from rpnprep.rpn.source import Request, ScoredBoxes


def place(found: ScoredBoxes, request: Request, rules: Rules) -> ScoredBoxes:
    """`found` is in original pixels, with width x2 - x1. It moves just as the objects do.

    Boxes are clipped to the variant, and those that are then empty are left out.
    """
    offset = int(rules.settings.boxes.inclusive)
    boxes = np.array(found.boxes, order="F")  # so that each column is contiguous
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - offset, boxes[:, :2])
    sizes, resized, scales, flipped = (
        np.array([fact]) for fact in (request.size, request.resized, request.scale, request.flipped)
    )
    boxes = place_boxes(boxes, sizes, resized, scales, flipped, rules.settings.image, offset)
    np.clip(boxes, 0, np.array(request.resized[::-1] * 2, np.float32) - offset, out=boxes)
    kept = np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) + offset > 0
    return ScoredBoxes(boxes[kept], found.scores[kept])


def unplace(found: ScoredBoxes, request: Request, rules: Rules) -> ScoredBoxes:
    """The inverse of `place`, for an unflipped variant."""
    sizes, resized, scales = (np.array([fact]) for fact in (request.size, request.resized, request.scale))
    boxes = found.boxes / box_scales(sizes, resized, scales, rules.settings.image)
    boxes[:, 2:] += rules.settings.boxes.inclusive
    return ScoredBoxes(boxes, found.scores)
