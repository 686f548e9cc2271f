"""Which pixels an image's boxes refer to: the annotated size against the picture's header."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.datasets.image_files import ImageFiles, read_image_files
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.problems import Finding
from rpnprep.datasets.scan import scan_sample
from rpnprep.datasets.types import Annotation, Entry, ExifFrame
from rpnprep.errors import Rejection
from rpnprep.support.limits import MAX_IMAGE_SIDE
from rpnprep.support.memo import Memo

SIZE_SLACK = 1  # pixels: tools round a resized picture's sides differently
SURVEYED = 4096  # pictures, at most, whose headers decide a data set's usual frame

Size = tuple[float, float]  # width, height


class Frame(NamedTuple):
    width: int
    height: int
    orientation: int


def usual_frame(
    root: Path, entries: Sequence[Entry], parse: Callable[[bytes, bytes], Annotation], memo: Memo
) -> ExifFrame:
    """The frame of most photos that lie on their side, since only their annotated sizes can tell."""

    def lead_of_raw(group: list[Entry]) -> int:
        votes = []
        for entry in group:
            files = read_image_files(root, entry)
            if isinstance(files.header, Header) and files.header.orientation != 1:
                with suppress(Rejection):  # reported when the image is read
                    votes.append(_only_fit(files.header, parse(files.content, entry.context).size))
        return votes.count("raw") - votes.count("displayed")

    pictured = [entry for entry in entries if entry.picture]
    return (
        "raw" if sum(scan_sample(memo, "frames", root, pictured, SURVEYED, lead_of_raw)) > 0 else "displayed"
    )


def choose_frame(size: Size | None, files: ImageFiles, job: Job, findings: list[Finding]) -> Frame:
    """The frame for the annotated `size`. Adds notes and repairs to `findings`, or raises Rejection."""
    stated = _checked(*size) if size and all(size) else None
    header = files.header
    if not isinstance(header, Header):
        cause = f"{files.picture}: {header}" if files.picture else "no picture was found"
        if stated is None:
            raise Rejection("missing_size", f"the annotation gives no size, and {cause}")
        if files.picture:
            findings.append(("bad_picture", "note", cause))
        return Frame(*stated, 1)

    frame = Frame(header.width, header.height, 1)
    if header.orientation != 1:
        exif = (
            job.image.exif
            if job.image.exif != "auto"
            else _only_fit(header, stated) or files.entry.usual_frame
        )
        detail = f"the picture has EXIF orientation {header.orientation}; boxes are read in the {exif} frame"
        findings.append(("exif_orientation", "note", detail))
        frame = _frames(header)[exif]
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
            if not _fits(stated, frame):
                raise Rejection("size_mismatch", f"{both}; set data.trust_size to annotation or picture")
            trusted = "picture"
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


def _frames(header: Header) -> dict[ExifFrame, Frame]:
    width, height, orientation, _ = header
    shown = (height, width) if orientation >= 5 else (width, height)
    return {"raw": Frame(width, height, 1), "displayed": Frame(*shown, orientation)}


def _only_fit(header: Header, size: Size | None) -> ExifFrame | None:
    fitting = [name for name, frame in _frames(header).items() if size and _fits(size, frame)]
    return fitting[0] if len(fitting) == 1 else None


def _fits(size: Size, frame: Frame) -> bool:
    return max(abs(size[0] - frame.width), abs(size[1] - frame.height)) <= SIZE_SLACK
