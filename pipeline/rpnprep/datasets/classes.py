"""The class list. A class's number is its place in the list, from 1, so the list is only appended to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from rpnprep.config.inputs import Data, class_key
from rpnprep.datasets.files import files_by_stem, join
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.inputs import read_annotation
from rpnprep.datasets.record import Dataset, Entry
from rpnprep.errors import Rejection
from rpnprep.limits import MAX_NAME_LENGTH

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
DONTCARE_KEY = "dontcare"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def resolve_classes(
    dataset: Dataset, data: Data, stored: Sequence[str], changed: Sequence[Entry]
) -> tuple[str, ...]:
    """The class names, without the background.

    `stored` is the list of an earlier run, if any, and `changed` are the images that it has not seen
    as they are now. The job's own list overrides everything.
    """
    if data.classes is not None:
        return data.classes
    if dataset.classes is not None:
        return _appended(stored, dataset.classes)
    if stored:
        return _appended(stored, _names_in(dataset, changed))
    names = _names_in(dataset, _every_annotation(dataset))
    if dataset.format == "voc" and set(names) <= set(VOC_CLASSES):
        return VOC_CLASSES
    return _appended((), names)


def check_name(name: str) -> str:
    """The name's `class_key`. Raises Rejection if it cannot be a class."""
    if len(name) > MAX_NAME_LENGTH:
        raise Rejection("too_large", f"a name has {len(name):,} characters; the limit is {MAX_NAME_LENGTH:,}")
    key = class_key(name)
    if not key:
        raise Rejection("malformed", "an object's class name is blank")
    if CONTROL.search(key):
        raise Rejection("malformed", f"the class name {name!r:.60} holds a control character")
    return key


def _appended(stored: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    spellings = {class_key(name): name for name in stored}
    for name in names:
        with suppress(Rejection):  # reported for each image that uses the name
            if (key := check_name(name)) != DONTCARE_KEY:
                spellings.setdefault(key, " ".join(name.split()))
    return tuple(spellings.values())


def _every_annotation(dataset: Dataset) -> Iterator[Entry]:
    suffix = ".xml" if dataset.format == "voc" else ".txt"
    for folder in dataset.annotation_folders:
        for stem, ending in files_by_stem(dataset.root, folder, (suffix,)).items():
            yield Entry(stem, join(folder, stem + ending), None)


def _names_in(dataset: Dataset, entries: Iterable[Entry]) -> list[str]:
    """The class names in these annotations: sorted, and as keys, so that no one file's spelling decides."""
    if dataset.format == "voc":
        from rpnprep.datasets.formats.voc import names_only
    parse = load_format(dataset.format).parse
    seen: set[str] = set()
    for entry in entries:
        content, _ = read_annotation(dataset.root, entry)
        if dataset.format == "voc" and names_only(content, seen):
            continue
        try:
            seen |= {label.name for label in parse(content, entry.context).labels if check_name(label.name)}
        except Rejection:
            continue  # reported when its image is read
    return sorted({class_key(name) for name in seen} - {DONTCARE_KEY})
