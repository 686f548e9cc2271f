"""COCO: a JSON file per split, with boxes as x, y, width, height in continuous pixels.

The file is loaded once, and each image's part of it becomes that entry's payload.
"""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from rpnprep.config import Job
from rpnprep.datasets.categories import Category, number_categories
from rpnprep.datasets.entries import merge, note, once, with_problem
from rpnprep.datasets.folders import join
from rpnprep.datasets.formats import coco_json
from rpnprep.datasets.formats.coco_files import Files, find_files, split_name
from rpnprep.datasets.formats.coco_json import Document, Id, ImageEntry, id_text
from rpnprep.datasets.formats.values import check_count, flag, number, side
from rpnprep.datasets.picture_search import Matches, PictureSearch, as_path, named_folder
from rpnprep.datasets.problems import Problem
from rpnprep.datasets.splits import is_of_another_split, roles
from rpnprep.datasets.types import Annotation, Entry, Label, Listing, Located
from rpnprep.errors import Rejection, UsageError
from rpnprep.ops.ground_truth import CROWD, DIFFICULT, ORDINARY
from rpnprep.presets.geometry import Flaw

STATES_SIZE = True


def locate(root: Path, splits: Sequence[str], job: Job) -> Located:
    files = find_files(root, splits)
    return Located(files.folders.root, tuple(files.chosen), lambda memo: _list_images(files, job))


def parse(content: bytes, context: bytes) -> Annotation:
    _, width, height, objects = msgspec.msgpack.decode(content)
    check_count(len(objects))
    labels = [_label(f"object {position}", *fields) for position, fields in enumerate(objects, 1)]
    return Annotation((side(width, "the width"), side(height, "the height")), labels, "pixels")


def _absent_pictures(entries: Sequence[Entry]) -> dict[str, str]:
    """By id, each `file_name`, put beside the split's other pictures or in a folder of the split's name."""
    beside = {each.annotation: posixpath.dirname(each.picture) for each in entries if each.picture}
    pictures = {}
    for entry in entries:
        if not entry.picture and entry.payload and (name := msgspec.msgpack.decode(entry.payload)[0]):
            pictures[entry.image_id] = posixpath.join(
                beside.get(entry.annotation, split_name(entry.annotation)), name
            )
    return pictures


def _list_images(files: Files, job: Job) -> Listing:
    root = files.folders.root
    shape = coco_json.OutlinedDocument if "bad_polygon" in job.boxes.drop else Document
    documents = {file: coco_json.load(root / file, shape) for file in files.chosen.values()}

    @cache
    def document(file: str) -> Document:
        """A split that was not chosen is loaded whole only where a question needs it."""
        with suppress(UsageError, OSError):
            return documents.get(file) or coco_json.load(root / file, Document)
        return Document([], [], [])

    numbering = number_categories(
        _categories(files, documents),
        cache(lambda file: set(map(id_text, {each.category_id for each in document(file).annotations}))),
        job.boxes,
    )
    search = PictureSearch(files.folders, named_folder(root, job.data.pictures))

    @cache
    def stems_of(file: str) -> set[str]:
        return {Path(path).stem for image in document(file).images for path in _paths(image)}

    read = " and ".join(documents)
    notes = [
        note("other_annotations", file, f"{read} is read instead; data.root may name either")
        for file in files.passed_over
    ]
    groups: dict[str, list[Entry]] = {}
    for split, file in files.chosen.items():

        def is_foreign(folder: str, stems: Collection[str], file: str = file) -> bool:
            """A data set may be split anew, leaving its pictures where they were. Its files then tell."""
            others = (each for each in files.siblings if each != file and roles(each) & roles(folder))
            return is_of_another_split(folder, file) and (
                "test" in roles(folder) or any(not stems_of(each).isdisjoint(stems) for each in others)
            )

        paths = list(map(_paths, documents[file].images))
        pictures = search.find(paths, _usual_folders(files, split), file, is_foreign)
        earlier = {_identity(entry) for group in groups.values() for entry in group}
        entries = _entries(documents[file], file, _Names(numbering.names[file]), pictures, notes)
        groups[split] = [entry for entry in entries if not earlier or _identity(entry) not in earlier]
    merged = merge(groups)
    example = next((_paths(image)[0] for each in documents.values() for image in each.images), "")
    unmatched = search.unmatched(merged, example)
    return Listing(merged, numbering.classes, notes + numbering.notes, unmatched, (), _absent_pictures)


def _categories(files: Files, documents: dict[str, Document]) -> dict[str, list[Category]]:
    """Of the chosen files, and of their other splits: one may list only the classes that it has."""
    lists = {}
    for file in files.siblings:
        with suppress(UsageError, OSError):
            content = documents.get(file) or coco_json.load(files.folders.root / file, coco_json.Categories)
            lists[file] = list(dict.fromkeys(map(_category, content.categories)))
    for file in documents:
        for category_id, count in Counter(each.id for each in lists[file]).most_common(1):
            if count > 1:
                raise UsageError(f"{file}: two categories have the id {category_id:.60}")
    names = {each.name for file in documents for each in lists[file]}
    ids = {each.id for file in documents for each in lists[file]}
    # A file with the same ids and none of the names is of another data set, whatever it is called.
    return {
        file: categories
        for file, categories in lists.items()
        if any(each.name in names for each in categories) or ids.isdisjoint(each.id for each in categories)
    }


def _category(written: coco_json.Category) -> Category:
    parent = written.supercategory
    return Category(id_text(written.id), str(written.name), parent if isinstance(parent, str) else "")


def _usual_folders(files: Files, split: str) -> list[str]:
    beside = posixpath.dirname(files.chosen[split])
    own = split, f"images/{split}", f"{split}/images", f"{split}_images", f"images_{split}"
    places = *own, join(beside, "data"), "images", "JPEGImages"
    return list(dict.fromkeys([*filter(None, (files.folders.find("", each) for each in places)), beside, ""]))


def _paths(image: ImageEntry) -> list[str]:
    """What may name its picture, the likeliest first. LVIS gives only the address."""
    written = [each for each in (image.file_name, image.coco_url) if each and isinstance(each, str)]
    return list(map(as_path, written)) or [id_text(image.id)]


def _label(
    where: str,
    category: str,
    category_id: str,
    bbox: Any,
    iscrowd: Any,
    own_id: str,
    area: Any,
    ignore: Any,
    has_bad_polygon: bool,
) -> Label:
    if not isinstance(bbox, list) or len(bbox) != 4:
        found = "missing" if bbox is None else f"{bbox!r:.80}"
        raise Rejection("malformed", f"{where} ({category:.60}): bbox is {found}, not [x, y, width, height]")
    x, y, width, height = [number(value, f"{where}: a value of bbox") for value in bbox]
    kind = DIFFICULT if ignore and flag(ignore, f"{where}: ignore") else ORDINARY
    kind = CROWD if flag(iscrowd, f"{where}: iscrowd") else kind
    flaws: tuple[Flaw, ...] = ("bad_polygon",) if has_bad_polygon else ()
    if type(area) is float and area <= 0:
        flaws += ("zero_area",)
    area = area if type(area) is float and 0 <= area < math.inf else None
    return Label(category, (x, y, x + width, y + height), kind, own_id, category_id, area, flaws)


def _own_id(value: Any) -> str:
    return str(value) if type(value) is int else "" if value is None else id_text(value)


class _Names(dict[Id | None, tuple[str, str]]):
    """Each category's name and id, by any spelling of the id. One without a name is an unknown class."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def __missing__(self, key: Id | None) -> tuple[str, str]:
        self[key] = self._names.get(text := id_text(key), f"category_id {text}"), text
        return self[key]


def _entries(
    document: Document, file: str, names: _Names, pictures: Matches, notes: list[Problem]
) -> Iterator[Entry]:
    objects = _by_image(document)
    counts = Counter(id_text(image.id) for image in document.images)
    files = defaultdict(set)
    for image in document.images:
        if counts[image_id := id_text(image.id)] > 1:
            files[image_id].add((image.file_name, repr(image.width), repr(image.height)))

    for place, image in enumerate(document.images):
        image_id = id_text(image.id)
        # Values instead of their spellings: saving the file again with another tool leaves the payloads,
        # and so the stored shards, as they are.
        rows = [
            (
                *names[each.category_id],
                each.bbox,
                each.iscrowd,
                _own_id(each.id),
                each.area,
                each.ignore,
                each.has_bad_polygon(),
            )
            for each in objects.get(image_id, ())
        ]
        name = image.file_name or (image.coco_url and "/".join(_paths(image)[0].split("/")[-2:])) or None
        payload = msgspec.msgpack.encode((name, image.width, image.height, rows))
        entry = pictures.given_to(Entry(image_id, file, None, payload), place)
        if len(files.get(image_id, ())) > 1:
            yield with_problem(entry, "duplicate_id", "rejection", "different images have this id")
        else:
            yield once(entry, counts[image_id], "`images`")
    # A subset is often made by cutting `images` alone. If no annotation finds its image, the ids are wrong.
    is_subset = not objects.keys().isdisjoint(counts)
    for image_id in objects.keys() - counts.keys():
        detail = f"{len(objects[image_id])} annotations have this image_id, but no image does"
        if is_subset:
            notes.append(note("unknown_image", file, detail, image_id))
        else:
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
