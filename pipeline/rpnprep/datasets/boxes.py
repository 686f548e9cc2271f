"""One image's boxes, from their format's units into the record's frame."""

from rpnprep.config import Job
from rpnprep.datasets.frame import Frame
from rpnprep.datasets.problems import Action, Finding
from rpnprep.datasets.types import LARGEST_FRACTION, Annotation, Box, Label
from rpnprep.errors import Rejection

# An overhang within this share of a side is the rounding of a file's decimals, and is no repair.
ROUNDING = 2e-6
FLAWS = {"zero_area": "has an area of 0 in the file", "bad_polygon": "has no polygon of three points"}


def check_unit(annotation: Annotation, frame: Frame) -> None:
    """Raises Rejection if every box lies in the first pixel, as fractions do that are taken for pixels."""
    across, down = frame[:2] if annotation.units == "fractions" else (1, 1)
    has_area = False
    for label in annotation.labels:
        x1, y1, x2, y2 = label.box
        if max(x1, x2) * across > LARGEST_FRACTION or max(y1, y2) * down > LARGEST_FRACTION:
            return
        has_area |= x2 > max(x1, 0) and y2 > max(y1, 0)
    if has_area and min(frame[:2]) > 2 * LARGEST_FRACTION:
        cause = (
            "were divided by the size twice" if across > 1 else "are fractions, where this format has pixels"
        )
        raise Rejection("not_pixels", f"every box lies in the image's first pixel: the numbers {cause}")


def check_box(
    label: Label, position: int, units: str, job: Job, frame: Frame, findings: list[Finding]
) -> tuple[Box, Box] | None:
    """The box in continuous pixels from 0, clipped and not; or None, with the reason added to `findings`."""
    width, height, _ = frame
    x1, y1, x2, y2 = label.box
    inverted = x1 > x2 or y1 > y2
    origin = job.data.origin
    if units == "pixel_numbers":
        to_the_edge = job.data.inclusive - origin
        x1, y1, x2, y2 = x1 - origin, y1 - origin, x2 + to_the_edge, y2 + to_the_edge
    elif units == "fractions":
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    whole = x1, y1, x2, y2
    flaws = [flaw for flaw in label.flaws if flaw in job.boxes.drop] if label.flaws else ()
    if not (inverted or flaws) and 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height:
        return whole, whole

    def report(kind: str, action: Action, what: str) -> None:
        corners = ", ".join(f"{value:g}" for value in label.box)
        findings.append((kind, action, f"object {position} ({label.name.strip():.60}): ({corners}) {what}"))

    def verdict(flaw: str, what: str) -> tuple[Action, str]:
        return ("repair", f"{what}; dropped") if flaw in job.boxes.drop else ("rejection", what)

    image = f"the {width} x {height} image"
    box = max(0.0, x1), max(0.0, y1), min(float(width), x2), min(float(height), y2)
    if flaws:
        report("flawed_object", "repair", f"{FLAWS[flaws[0]]}; dropped")
    elif inverted:
        report("inverted_box", *verdict("inverted", "ends before it starts"))
    elif (x1 == x2 or y1 == y2) and box[0] <= box[2] and box[1] <= box[3]:
        report("empty_box", "repair", "has no area; dropped")
    elif box[0] >= box[2] or box[1] >= box[3]:
        report("outside_box", *verdict("outside", f"lies wholly outside {image}"))
    else:
        if units == "pixel_numbers" and origin == 1 and 0 in label.box[:2]:
            advice = "if these files count from 0, set data.origin = 0"
            report("zero_coordinate", "repair", f"has a 0, but pixels count from 1; clipped; {advice}")
        elif max(-x1, x2 - width) > ROUNDING * width or max(-y1, y2 - height) > ROUNDING * height:
            is_edge = units == "pixel_numbers" and job.data.inclusive and 1 in (x2 - width, y2 - height)
            advice = "; if xmax is xmin + width, set data.inclusive = false" if is_edge and not origin else ""
            report("clipped_box", "repair", f"reaches past {image}; clipped{advice}")
        return box, whole
    return None
