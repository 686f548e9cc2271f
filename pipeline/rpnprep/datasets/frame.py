"""Which pixels an image's boxes refer to: the annotated size against the picture's header."""

from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.datasets.image_files import ImageFiles
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.problems import Action
from rpnprep.errors import Rejection
from rpnprep.support.limits import MAX_IMAGE_SIDE

Finding = tuple[str, Action, str]  # a problem's kind, action and detail


class Frame(NamedTuple):
    width: int
    height: int
    orientation: int


def choose_frame(
    size: tuple[float, float] | None, files: ImageFiles, job: Job, findings: list[Finding]
) -> Frame:
    """The frame for the annotated `size`. Adds notes and repairs to `findings`, or raises Rejection."""
    stated = _checked(*size) if size and all(size) else None
    if not isinstance(files.header, Header):
        cause = f"{files.picture}: {files.header}" if files.picture else "no picture was found"
        if stated is None:
            raise Rejection("missing_size", f"the annotation gives no size, and {cause}")
        if files.picture:
            findings.append(("bad_picture", "note", cause))
        return Frame(*stated, 1)

    frame = _oriented(files.header, stated, job.image.exif, findings)
    if stated is None and size is not None:
        detail = f"the annotation gives no size; took the picture's {frame.width} x {frame.height}"
        findings.append(("missing_size", "repair", detail))
    elif stated is not None and stated != frame[:2]:
        trusted = job.data.trust_size
        both = (
            f"the annotation says {stated[0]} x {stated[1]}, "
            f"but {files.picture} is {frame.width} x {frame.height}"
        )
        if trusted == "neither":
            raise Rejection("size_mismatch", f"{both}; set data.trust_size to annotation or picture")
        findings.append(("size_mismatch", "repair", f"{both}; took the {trusted}'s size"))
        if trusted == "annotation":
            return Frame(*stated, frame.orientation)
    _checked(frame.width, frame.height)
    return frame


def _checked(width: float, height: float) -> tuple[int, int]:
    if max(width, height) > MAX_IMAGE_SIDE:
        raise Rejection("too_large", f"the size is {width:g} x {height:g}; the limit is {MAX_IMAGE_SIDE:,}")
    if min(width, height) < 1 or width % 1 or height % 1:
        raise Rejection("bad_size", f"the size is {width:g} x {height:g}, not a positive number of pixels")
    return int(width), int(height)


def _oriented(header: Header, stated: tuple[int, int] | None, exif: str, findings: list[Finding]) -> Frame:
    raw = Frame(header.width, header.height, 1)
    if header.orientation == 1:
        return raw
    on_its_side = header.orientation >= 5
    displayed = Frame(header.height, header.width, header.orientation) if on_its_side else Frame(*header)
    if exif == "auto":
        exif = "raw" if stated == raw[:2] != displayed[:2] else "displayed"
    detail = f"the picture has EXIF orientation {header.orientation}; boxes are read in the {exif} frame"
    findings.append(("exif_orientation", "note", detail))
    return raw if exif == "raw" else displayed
