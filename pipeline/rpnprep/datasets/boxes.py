"""One box, from its format's units into the record's frame."""

from rpnprep.datasets.frame import Finding, Frame
from rpnprep.datasets.problems import Action
from rpnprep.datasets.types import Box, Label

# An overhang within this share of a side is the rounding of a file's decimals, and is no repair.
ROUNDING = 2e-6


def check_box(
    label: Label, position: int, units: str, origin: int, frame: Frame, findings: list[Finding]
) -> Box | None:
    """The box in continuous pixels from 0, clipped; or None, with the reason added to `findings`."""
    width, height, _ = frame
    x1, y1, x2, y2 = label.box
    inverted = x1 > x2 or y1 > y2
    if units == "pixel_numbers":
        x1 = x1 - origin
        y1 = y1 - origin
        x2 = x2 + (1 - origin)
        y2 = y2 + (1 - origin)
    elif units == "fractions":
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    if not inverted and 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height:
        return x1, y1, x2, y2

    def report(kind: str, action: Action, what: str) -> None:
        corners = ", ".join(f"{value:g}" for value in label.box)
        findings.append((kind, action, f"object {position} ({label.name.strip():.60}): ({corners}) {what}"))

    image = f"the {width} x {height} image"
    box = max(0.0, x1), max(0.0, y1), min(float(width), x2), min(float(height), y2)
    if inverted:
        report("inverted_box", "rejection", "ends before it starts")
    elif (x1 == x2 or y1 == y2) and box[0] <= box[2] and box[1] <= box[3]:
        report("empty_box", "repair", "has no area; dropped")
    elif box[0] >= box[2] or box[1] >= box[3]:
        report("outside_box", "rejection", f"lies wholly outside {image}")
    else:
        if units == "pixel_numbers" and origin == 1 and 0 in label.box[:2]:
            advice = "if these files count from 0, set data.origin = 0"
            report("zero_coordinate", "repair", f"has a 0, but VOC counts from 1; clipped; {advice}")
        elif max(-x1, x2 - width) > ROUNDING * width or max(-y1, y2 - height) > ROUNDING * height:
            report("clipped_box", "repair", f"reaches past {image}; clipped")
        return box
    return None
