"""COCO: a JSON file per split, with boxes as x, y, width, height in continuous pixels.

The file is loaded once, and each image's part of it becomes that entry's payload.
"""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rpnprep.datasets.formats import coco_json
from rpnprep.datasets.formats.coco_files import Pictures, find_files, split_name
from rpnprep.datasets.formats.coco_json import Categories, Category, Document, Id, id_text
from rpnprep.datasets.formats.splits import choose_splits, merge, once, with_problem
from rpnprep.datasets.formats.values import check_count, flag, number, side
from rpnprep.datasets.types import Annotation, Dataset, Entry, Label
from rpnprep.errors import Rejection, UsageError
from rpnprep.ops.ground_truth import CROWD, ORDINARY

USUAL_SPLITS = ("train2017", "train", "train2014", "trainval", "default")


def list_images(root: Path, splits: Sequence[str]) -> Dataset:
    if root.is_file() and not splits:
        splits = [split_name(root.name)]
    root, files = find_files(root)
    names = choose_splits(root, splits, files, USUAL_SPLITS)
    groups: dict[str, list[Entry]] = {}
    categories: list[Category] = []
    for split, file in sorted(files.items()):
        if split in names:
            document = coco_json.load(root / file, Document)
            categories += document.categories
            earlier = {_identity(entry) for group in groups.values() for entry in group}
            entries = _entries(document, file, Pictures(root, split, file))
            groups[split] = [entry for entry in entries if not earlier or _identity(entry) not in earlier]
        else:  # a split may list only the classes that it has, and the numbers must not shift
            with suppress(UsageError, FileNotFoundError, IsADirectoryError, PermissionError):
                categories += coco_json.load(root / file, Categories).categories
    categories.sort(key=_category_order)
    classes = tuple(str(each.name) for each in categories)
    ids = tuple(id_text(each.id) for each in categories)
    return Dataset("coco", root, names, merge(groups), classes, category_ids=ids)


def parse(content: bytes, context: bytes) -> Annotation:
    _, width, height, objects = msgspec.msgpack.decode(content)
    check_count(len(objects))
    labels = [_label(f"object {position}", *fields) for position, fields in enumerate(objects, 1)]
    return Annotation((side(width, "the width"), side(height, "the height")), labels, "pixels")


def named_pictures(dataset: Dataset) -> dict[str, str]:
    """By id, each `file_name`, put beside the split's other pictures or in a folder of the split's name."""
    beside = {each.annotation: posixpath.dirname(each.picture) for each in dataset.entries if each.picture}
    pictures = {}
    for entry in dataset.entries:
        if entry.payload and (name := msgspec.msgpack.decode(entry.payload)[0]):
            folder = beside.get(entry.annotation, split_name(posixpath.basename(entry.annotation)))
            pictures[entry.image_id] = posixpath.join(folder, name)
    return pictures


def _label(
    where: str, category: str, category_id: str, bbox: Any, iscrowd: Any, own_id: str, area: Any
) -> Label:
    if not isinstance(bbox, list) or len(bbox) != 4:
        found = "missing" if bbox is None else f"{bbox!r:.80}"
        raise Rejection("malformed", f"{where} ({category:.60}): bbox is {found}, not [x, y, width, height]")
    x, y, width, height = [number(value, f"{where}: a value of bbox") for value in bbox]
    kind = CROWD if flag(iscrowd, f"{where}: iscrowd") else ORDINARY
    area = area if type(area) is float and 0 <= area < math.inf else None  # no target depends on it
    return Label(category, (x, y, x + width, y + height), kind, own_id, category_id, area)


def _own_id(value: Any) -> str:
    return str(value) if type(value) is int else "" if value is None else id_text(value)


class _Names(dict[Id | None, tuple[str, str]]):
    """Each category's name and id, by any spelling of the id. One without a name is an unknown class."""

    def __missing__(self, key: Id | None) -> tuple[str, str]:
        self[key] = self.get(id_text(key), (f"category_id {id_text(key)}", id_text(key)))
        return self[key]


def _entries(document: Document, file: str, pictures: Pictures) -> Iterator[Entry]:
    names = _Names()
    for category in document.categories:
        own = str(category.name), id_text(category.id)
        if names.setdefault(own[1], own) != own:
            raise UsageError(f"{file}: two categories have the id {id_text(category.id):.60}")
    objects = _by_image(document)
    counts = Counter(id_text(image.id) for image in document.images)
    files = defaultdict(set)
    for image in document.images:
        if counts[image_id := id_text(image.id)] > 1:
            files[image_id].add((image.file_name, repr(image.width), repr(image.height)))

    for image in document.images:
        image_id = id_text(image.id)
        # Values instead of their spellings: saving the file again with another tool leaves the payloads,
        # and so the stored shards, as they are.
        rows = [
            (*names[each.category_id], each.bbox, each.iscrowd, _own_id(each.id), each.area)
            for each in objects.get(image_id, ())
        ]
        payload = msgspec.msgpack.encode((image.file_name, image.width, image.height, rows))
        entry = Entry(image_id, file, pictures.find(image.file_name or image_id), payload)
        if len(files.get(image_id, ())) > 1:
            yield with_problem(entry, "duplicate_id", "rejection", "different images have this id")
        else:
            yield once(entry, counts[image_id], "`images`")
    for image_id in objects.keys() - counts.keys():
        detail = f"{len(objects[image_id])} annotations have this image_id, but no image does"
        yield with_problem(Entry(image_id, file, None, b""), "unknown_image", "rejection", detail)


def _by_image(document: Document) -> dict[str, list[coco_json.Object]]:
    as_written = defaultdict(list)
    for each in document.annotations:
        as_written[each.image_id].append(each)
    objects: dict[str, list[coco_json.Object]] = {}
    for image_id, group in as_written.items():
        if (known := objects.setdefault(id_text(image_id), group)) is not group:
            known += group
    return objects


def _identity(entry: Entry) -> tuple[object, ...]:
    """Splits may overlap. They may also number different images alike, which `merge` then renames."""
    *image, objects = msgspec.msgpack.decode(entry.payload) if entry.payload else [[]]
    return entry.image_id, entry.picture, repr((image, [(each[0], *each[2:4]) for each in objects]))


def _category_order(category: Category) -> tuple[float, str]:
    text = id_text(category.id)
    try:
        return number(text, "id"), ""
    except Rejection:
        return float("inf"), text
