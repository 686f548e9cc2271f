"""Which of a file's images is which of the data set's."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from rpnprep.datasets.folders import tails
from rpnprep.datasets.pictures import without_suffix
from rpnprep.datasets.types import Dataset
from rpnprep.rpn.box_files.formats import BadFile, Key


def _last_two(path: str) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-2:])


def _stem(path: str) -> str:
    return without_suffix("".join(tails(path)[-1:]))


def _number(path: str) -> str:
    """VOC 2012's 2008_000008 is 2008000008 in COCO's format."""
    digits = _stem(path).replace("_", "")
    return digits.lstrip("0") or "0" if re.fullmatch("[0-9]+", digits) else ""


class _Way(NamedTuple):
    spelling: Callable[[str], str]  # of both the file's name for an image and ours; empty if there is none
    of_picture: bool  # ours is the picture's path, not the image id


WAYS = (
    _Way(str, False),
    _Way(_last_two, True),
    _Way(_stem, True),
    _Way(_stem, False),
    _Way(_number, False),
)


class Join(NamedTuple):
    keys: dict[str, Key]  # by image id, for the images that the file has
    doubt: str = ""  # why the file may be of other images that go by the same names


def join(keys: Collection[Key], dataset: Dataset) -> Join:
    if keys and all(isinstance(key, int) for key in keys):
        return Join(_by_position(len(keys), dataset))
    pictures = {
        image_id: os.path.normpath(f"{dataset.root}/{path}")
        for image_id, path in dataset.picture_paths().items()
    }
    way, pairs = _match([str(key) for key in keys], dataset, pictures)
    _refuse_second_spellings(set(map(str, keys)), set(pairs.values()))
    doubt = ""
    folders = {_last_two(key).rpartition("/")[0] for key in pairs.values()} - {""}
    if folders and pictures and way not in WAYS[:2]:  # the folder may be all that tells two splits apart
        doubt = f"it names the pictures of another folder, {min(folders):.60}"
    counted = {str(number) for number in range(len(dataset.entries) + 1)}
    if len(keys) > 1.1 * len(pairs) and pairs.keys() <= counted:
        doubt = (
            f"it has {len(keys):,} images, and this split only numbers its {len(dataset.entries):,} in turn"
        )
    return Join(dict(pairs), doubt)


def _refuse_second_spellings(keys: set[str], used: set[str]) -> None:
    """Or the boxes under "05" would be taken for another split's, beside those under 5."""
    numbered = {_number(key): key for key in used if key.isdigit()}
    for key in sorted(keys - used):
        if key.isdigit() and (twin := numbered.get(_number(key))):
            raise BadFile(f"it has both {twin!r:.60} and {key!r:.60}; spell an image's id in one way")


def _match(keys: list[str], dataset: Dataset, pictures: Mapping[str, str]) -> tuple[_Way, dict[str, str]]:
    """One way serves the whole file: the first of those that find the most images."""
    ids = {entry.image_id: entry.image_id for entry in dataset.entries}
    best: tuple[_Way, list[tuple[list[str], list[str]]]] = WAYS[0], []
    most = 0
    for way in WAYS:
        ours = _grouped(pictures if way.of_picture else ids, way)
        theirs = _grouped({key: key for key in keys}, way)
        groups = [(ours[name], theirs[name]) for name in ours if name in theirs]
        if (found := sum(min(map(len, group)) for group in groups)) > most:
            best, most = (way, groups), found
        if most == min(len(keys), len(ids)):
            break
    for image_ids, names in best[1]:
        if len(image_ids) > 1:
            raise BadFile(f"its image {names[0]!r:.60} could be {image_ids[0]!r} or {image_ids[1]!r}")
        if len(names) > 1:
            raise BadFile(f"both its {names[0]!r:.60} and its {names[1]!r:.60} could be {image_ids[0]!r}")
    return best[0], {image_ids[0]: names[0] for image_ids, names in best[1]}


def _grouped(names: Mapping[str, str], way: _Way) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for owner, name in names.items():
        groups[way.spelling(name)].append(owner)
    groups.pop("", None)
    return groups


def _by_position(count: int, dataset: Dataset) -> dict[str, Key]:
    """In the order of the split's file, or else of the ids, with numbers in them compared as numbers."""
    if len(dataset.splits) > 1:
        raise BadFile("it lists images by position, which several splits do not have; run each split apart")
    ids = (entry.image_id for entry in dataset.entries)
    order = dataset.listed_ids() or [*sorted(ids, key=_naturally)]
    if count != len(order):
        raise BadFile(
            f"it lists {count:,} images by position, but the split {dataset.splits[0]} has {len(order):,}; "
            "it is for another split"
        )
    return {image_id: position for position, image_id in enumerate(order) if image_id}


def _naturally(image_id: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(32), image_id)
