"""From a job to the list of its images, with all that is decided for the data set as a whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from rpnprep.config import Job
from rpnprep.config.inputs import Data, Format
from rpnprep.datasets.classes import choose_classes
from rpnprep.datasets.entries import note, unshared, with_notes
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.frame import usual_frame
from rpnprep.datasets.image_files import files_signature, read_annotation
from rpnprep.datasets.percentages import refuse_percentages
from rpnprep.datasets.sample import cached_sample
from rpnprep.datasets.types import Dataset, Entry, Located, NoData
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.memo import Memo

PROBED = 64  # annotations that are tried, to see whether they are of a format
PARSED = "parsed"


def locate_dataset(job: Job) -> Located:
    """The root and splits of the job's data set, or of the built-in sample if it names no root."""
    with _explained(job):
        return load_format(job.data.format).locate(_given_root(job.data), _asked_splits(job.data), job)


def open_dataset(job: Job, located: Located | None = None, memo: Memo | None = None) -> Dataset:
    """List the images. `memo` is that of the output, whose place depends on what was `located`."""
    root, splits, list_images = located or locate_dataset(job)
    memo = memo or Memo()
    module = load_format(job.data.format)
    with _explained(job):
        entries, classes, notes, unmatched, listed, absent_pictures = list_images(memo)
        if not entries:
            cause = unmatched or (notes and f"{notes[0].file}: {notes[0].detail}")
            raise NoData(f"{root}: split {'+'.join(splits)} has no images" + (f"; {cause}" if cause else ""))
    _refuse_another_format(job.data, root, entries, memo)
    if job.data.unit == "auto":
        refuse_percentages(root, entries, module.parse, memo)

    entries = unshared(entries)
    is_undecided = module.STATES_SIZE and job.image.exif == "auto"
    if is_undecided and usual_frame(root, entries, module.parse, memo) == "raw":
        entries = [entry._replace(usual_frame="raw") for entry in entries]
    if unmatched:
        notes.append(note("unmatched_pictures", entries[0].annotation, unmatched))
    return Dataset(
        format=job.data.format,
        root=root,
        splits=splits,
        entries=with_notes(entries, notes),
        classes=choose_classes(classes, job.data),
        has_pictures=any(entry.picture for entry in entries),
        unmatched=unmatched,
        listed=listed,
        absent_pictures=absent_pictures,
        is_sample=job.data.root is None,
    )


def _asked_splits(data: Data) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in data.split.split("+")})) if data.split else ()


def _given_root(data: Data) -> Path:
    if data.root is None:
        return cached_sample(data.format)
    if data.root and os.path.exists(os.path.expanduser(data.root)):
        return Path(os.path.abspath(os.path.expanduser(data.root)))
    raise UsageError(f"data.root: {data.root!r} does not exist")


@contextmanager
def _explained(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or job.data.root}: {error.strerror}") from None
    except NoData as error:
        other = _other_format(job.data)
        raise UsageError(f"{error}. {other}" if other else str(error)) from None


def _refuse_another_format(data: Data, root: Path, entries: list[Entry], memo: Memo) -> None:
    """KITTI and YOLO have the same folders, so that only the rows tell them apart."""
    signed = files_signature(root, entries[:PROBED])
    outcomes = memo.get("first annotations", signed, lambda: _outcomes(data.format, root, entries))
    if outcomes and set(outcomes) <= {"malformed", "bad_number"} and (other := _other_format(data)):
        raise UsageError(f"the annotations in {root} are not {data.format.upper()}. {other}")


def _other_format(data: Data) -> str:
    """A sentence that names the formats which do read the data, if any does."""
    readable = [format for format in get_args(Format) if format != data.format and _reads(format, data)]
    if not readable:
        return ""
    names = " and ".join(format.upper() for format in readable)
    return f"It holds {names} data: run the job `{readable[0]}`, or set data.format"


def _reads(format: Format, data: Data) -> bool:
    # With a class list of its own, a job needs no file of names and collects none.
    job = Job(data=Data(format=format, root=data.root, classes=("object",), long_rows="box"))
    for splits in dict.fromkeys([(), _asked_splits(data)]):
        with suppress(UsageError, OSError):
            root, _, list_images = load_format(format).locate(_given_root(data), splits, job)
            return PARSED in _outcomes(format, root, list_images(Memo()).entries)
    return False


def _outcomes(format: Format, root: Path, entries: list[Entry]) -> list[str]:
    """The kinds of rejection of the first annotations that are not empty, until one is PARSED."""
    outcomes = []
    for entry in entries[:PROBED]:
        if (content := read_annotation(root, entry)[0]).strip():
            try:
                load_format(format).parse(content, entry.context)
                return [PARSED]
            except Rejection as error:
                outcomes.append(error.kind)
    return outcomes
