"""YOLO: a text file per picture, with rows of class number, centre and size as fractions of the picture."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from statistics import median

import msgspec

from rpnprep.config import Job
from rpnprep.datasets.categories import Category, number_categories
from rpnprep.datasets.classes import unknown_class
from rpnprep.datasets.entries import note
from rpnprep.datasets.formats.values import number, rows
from rpnprep.datasets.formats.yolo_files import Splits, find_splits
from rpnprep.datasets.formats.yolo_names import Description, describe
from rpnprep.datasets.formats.yolo_rows import CHOICE, MEANINGS, LongRows, decide
from rpnprep.datasets.problems import Finding
from rpnprep.datasets.scan import Contents, scan_files
from rpnprep.datasets.types import LARGEST_FRACTION, Annotation, Box, Entry, Label, Listing, Located
from rpnprep.errors import Rejection, UsageError
from rpnprep.ops.ground_truth import ORDINARY
from rpnprep.support.memo import Memo

STATES_SIZE = False


def locate(root: Path, splits: Sequence[str], job: Job) -> Located:
    description = describe(root, job.data.classes)
    found = find_splits(root, description, splits, job.data.pictures)
    return Located(found.root, found.chosen, lambda memo: _list_images(found, description, job, memo))


def parse(content: bytes, context: bytes) -> Annotation:
    names, long_rows = _described(context)
    labels = []
    findings: list[Finding] = []
    seen: dict[tuple[str, Box], str] = {}
    for position, (where, fields) in enumerate(rows(content), 1):
        label = _label(where, fields, position, names, long_rows)
        if label.category_id not in names:  # even if its stand-in, such as `number 9`, is a class's name
            findings.append(unknown_class(label.name))
        if (first := seen.setdefault((label.name, label.box), where)) == where:
            labels.append(label)
        else:  # as Ultralytics does
            findings.append(("duplicate_box", "repair", f"{where} repeats {first}; dropped"))
    return Annotation(None, labels, "fractions", findings)


def _list_images(found: Splits, description: Description, job: Job, memo: Memo) -> Listing:
    listing = found.list_images(found.chosen, memo)
    entries, notes = listing.entries, listing.notes
    if job.data.long_rows != "auto":
        long_rows = LongRows(job.data.long_rows)
    elif description.keypoints:
        long_rows = LongRows("box")
    else:
        long_rows, example = decide(found.root, _label_files(entries), memo)
        if long_rows.reading:
            detail = f"rows of more than five values are read as {MEANINGS[long_rows.reading]}"
            notes.append(note("long_rows", example, f"{detail}; data.long_rows overrides that"))

    @cache
    def used_numbers(_: str) -> set[str]:
        files = set()
        for split in found.every:
            with suppress(UsageError, OSError):
                files.update(_label_files(found.list_images([split], memo).entries))
        return {
            each for group in scan_files(memo, "numbers", found.root, files, _numbers_in) for each in group
        }

    categories = [Category(str(key), name) for key, name in description.names.items()]
    numbering = number_categories({description.source: categories}, used_numbers, job.boxes)
    context = msgspec.msgpack.encode((numbering.names[description.source], long_rows))
    entries = [entry._replace(context=context) for entry in entries]
    return listing._replace(entries=entries, classes=numbering.classes, notes=notes + numbering.notes)


def _label_files(entries: list[Entry]) -> list[str]:
    return [entry.annotation for entry in entries if entry.payload is None]


def _numbers_in(files: Contents) -> list[str]:
    numbers: set[str] = set()
    for _, content in files:
        with suppress(Rejection):  # reported when its image is read
            numbers.update(_class_id(where, fields) for where, fields in rows(content))
    return sorted(numbers)


@lru_cache(maxsize=1)
def _described(context: bytes) -> tuple[dict[str, str], LongRows]:
    return msgspec.msgpack.decode(context, type=tuple[dict[str, str], LongRows])


def _label(where: str, fields: list[str], position: int, names: dict[str, str], long_rows: LongRows) -> Label:
    count = f"{where} has {len(fields)} values separated by spaces"
    if len(fields) < 5:
        raise Rejection("malformed", f"{count}, not a class and then a centre and a size")
    reading, length = long_rows
    if length and abs(len(fields) - length) > 1:
        reading = None
    class_id = _class_id(where, fields)
    values = [number(text, f"{where}: a coordinate") for text in fields[1 : 5 if reading == "box" else None]]
    is_open = reading is None and len(values) > 4  # some of its values may then be ids or flags
    if (median(values) if is_open else max(values)) > LARGEST_FRACTION:
        raise Rejection("not_normalized", f"{where} has {max(values):g}: pixels, where YOLO has fractions")
    if len(values) == 4:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif is_open:
        raise Rejection("malformed", f"{count}, which {CHOICE}")
    elif len(values) % 2:
        raise Rejection("malformed", f"{count}, not a class and then a polygon's x, y pairs")
    else:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return Label(names.get(class_id) or f"number {class_id:.20}", box, ORDINARY, str(position), class_id)


def _class_id(where: str, fields: list[str]) -> str:
    value = number(fields[0], f"{where}: the class")
    return f"{value:.0f}" if value.is_integer() else f"{value:g}"
