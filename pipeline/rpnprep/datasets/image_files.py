"""All the file I/O for one image."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from rpnprep.datasets.filesystem import read_bytes
from rpnprep.datasets.pictures import Header, read_header
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection, blame_input
from rpnprep.support.limits import MAX_ANNOTATION_BYTES
from rpnprep.support.memo import signature


class ImageFiles(NamedTuple):
    """Everything that an image's record is made from."""

    entry: Entry
    content: bytes = b""  # the annotation file, or the entry's payload
    picture: str | None = None  # relative to the data set's root
    header: Header | str | None = None  # or why the picture has none
    failure: tuple[str, str] | None = None  # the kind and detail of why there is no content

    def digest(self) -> bytes:
        """Changes whenever the record could, and not when files are only touched or the root moves."""
        entry = self.entry
        facts = (
            entry.image_id,
            entry.annotation,
            entry.problems,
            entry.usual_frame,
            len(entry.context),
            *self[2:],
        )
        return xxhash.xxh3_128_digest(ascii(facts).encode() + entry.context + self.content)


def read_image_files(root: Path, entry: Entry) -> ImageFiles:
    """Read the annotation and the picture's header. Failures are part of the result."""
    content, failure = read_annotation(root, entry)
    if failure or is_rejected(entry):
        return ImageFiles(entry, failure=failure)
    picture = entry.picture
    if picture is None:
        return ImageFiles(entry, content)
    try:
        return ImageFiles(entry, content, picture, read_header(f"{root}/{picture}"))
    except OSError as error:
        blame_input(error, f"{root}/{picture}")
        return ImageFiles(entry, content, picture, f"the picture cannot be opened: {error.strerror}")
    except Rejection as error:
        return ImageFiles(entry, content, picture, error.detail)


def files_signature(root: Path, entries: Sequence[Entry]) -> str | None:
    """Of all that `read_image_files` would read."""
    paths = [f"{root}/{each.annotation}" for each in entries if each.payload is None]
    paths += [f"{root}/{each.picture}" for each in entries if each.picture]
    listed = ascii(
        [(*each[:3], each.problems, each.usual_frame, len(each.payload or b"")) for each in entries]
    )
    contents = (each.context + (each.payload or b"") for each in entries)
    return signature(paths, b"".join([listed.encode(), *contents]))


def is_rejected(entry: Entry) -> bool:
    return bool(entry.problems) and any(problem.action == "rejection" for problem in entry.problems)


def read_annotation(root: Path, entry: Entry) -> tuple[bytes, tuple[str, str] | None]:
    """`ImageFiles.content` and `ImageFiles.failure`."""
    if entry.payload is not None or is_rejected(entry):
        return entry.payload or b"", None
    try:
        return read_bytes(f"{root}/{entry.annotation}", MAX_ANNOTATION_BYTES), None
    except FileNotFoundError:
        return b"", ("missing_annotation", "the file does not exist")
    except OSError as error:
        blame_input(error, f"{root}/{entry.annotation}")
        return b"", ("unreadable", f"the file cannot be read: {error.strerror}")
    except Rejection as error:
        return b"", (error.kind, error.detail)
