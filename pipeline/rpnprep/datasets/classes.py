"""The class list. A class's number is its place in the list, from 1."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from rpnprep.config.inputs import Data, class_key
from rpnprep.datasets.filesystem import files_by_stem, join
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.image_files import read_annotation
from rpnprep.datasets.types import ClassSearch, Dataset, Entry
from rpnprep.errors import Rejection
from rpnprep.support.limits import MAX_NAME_LENGTH
from rpnprep.support.memo import Memo, signature

NAME_GROUPS = 16
DONTCARE_KEY = "dontcare"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def resolve_classes(dataset: Dataset, data: Data, memo: Memo | None = None) -> tuple[str, ...]:
    """The class names, without the background. They depend on the job and the data, never on earlier runs."""
    if data.classes is not None:
        return data.classes
    if (search := dataset.class_search) is None:
        return distinct_names(dataset.classes or ())
    names = _names_in_every_split(dataset, search, memo or Memo())
    if search.usual_classes and set(names) <= set(search.usual_classes):
        return search.usual_classes
    return distinct_names(names)


def category_ids(dataset: Dataset, classes: Sequence[str]) -> tuple[str | None, ...]:
    """The data set's own id for each class, where it has one."""
    pairs = zip(map(class_key, dataset.classes or ()), dataset.category_ids, strict=True)
    return tuple(map(dict(reversed(list(pairs))).get, map(class_key, classes)))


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


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    """In order, each class by its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        with suppress(Rejection):  # reported for each image that uses the name
            if (key := check_name(name)) != DONTCARE_KEY:
                spellings.setdefault(key, " ".join(name.split()))
    return tuple(spellings.values())


def _names_in_every_split(dataset: Dataset, search: ClassSearch, memo: Memo) -> list[str]:
    """Sorted. Files are remembered in groups, so that an edit costs the reading of a few."""
    groups = defaultdict(list)
    for folder in search.folders:
        for stem, ending in files_by_stem(dataset.root, folder, (search.suffix,)).items():
            groups[zlib.crc32(os.fsencode(stem)) % NAME_GROUPS].append(join(folder, stem + ending))
    names: set[str] = set()
    for number, files in groups.items():
        signed = signature(f"{dataset.root}/{file}" for file in sorted(files))
        names.update(memo.get(f"class names {number}", signed, partial(_names_in, dataset, search, files)))
    return sorted(names)


def _names_in(dataset: Dataset, search: ClassSearch, files: Iterable[str]) -> list[str]:
    """The class names in these files, as keys, so that no one file's spelling decides."""
    parse = load_format(dataset.format).parse
    seen: set[str] = set()
    for file in files:
        content, _ = read_annotation(dataset.root, Entry("", file, None))
        if search.has_only and search.has_only(content, seen):
            continue
        try:
            seen |= {label.name for label in parse(content, b"").labels if check_name(label.name)}
        except Rejection:
            continue  # reported when its image is read
    return sorted({class_key(name) for name in seen} - {DONTCARE_KEY})
