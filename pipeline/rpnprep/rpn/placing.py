"""Scale and mirror a picture's boxes to one of its variants, as the frameworks do with stored proposals."""

import numpy as np

from rpnprep.ops import Rules
from rpnprep.rpn.source import Request, ScoredBoxes


def place(found: ScoredBoxes, frame: tuple[int, int], request: Request, rules: Rules) -> ScoredBoxes:
    """`found` lies on the unflipped picture at the height and width `frame`, and a width is x2 - x1.

    Boxes are clipped to the variant, and those that are then empty are left out.
    """
    height, width = request.resized
    boxes = found.boxes * np.array([width / frame[1], height / frame[0]] * 2, np.float32)
    np.clip(boxes, 0, np.array([width, height] * 2, np.float32), out=boxes)
    if request.flipped:
        boxes[:, 0::2] = width - boxes[:, 2::-2]
    boxes[:, 2:] -= rules.settings.boxes.inclusive
    sides = np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
    kept = sides >= 0 if rules.settings.boxes.inclusive else sides > 0
    return ScoredBoxes(boxes, found.scores) if kept.all() else ScoredBoxes(boxes[kept], found.scores[kept])
