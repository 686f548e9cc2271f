"""Find a YOLO data set's splits: the folders, pictures or lists of pictures that each stands for."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.folders import Folders
from rpnprep.datasets.formats import layout, pairing
from rpnprep.datasets.formats.yolo_names import Description
from rpnprep.datasets.formats.yolo_pairing import TEXT, Pairing, locate_path
from rpnprep.datasets.picture_search import PICTURE_FOLDERS
from rpnprep.datasets.splits import (
    EVERYTHING,
    SPLIT_NAMES,
    choose_splits,
    training_splits,
)
from rpnprep.datasets.types import Listing, NoData
from rpnprep.support.memo import Memo

USUAL_SPLITS = ("train", "train2017", EVERYTHING)


class Splits(NamedTuple):
    root: Path
    chosen: tuple[str, ...]
    every: Collection[str]
    list_images: Callable[[Sequence[str], Memo], Listing]  # of some splits, without their classes


class _LabelFolders(layout.Layout):
    title = "YOLO"
    suffix = ".txt"


def find_splits(given: Path, description: Description, asked: Sequence[str], pictures: str | None) -> Splits:
    folder = given.parent if given.is_file() else given
    folders, places = _places(folder, description, given.is_file())
    if places and pictures is None:
        if not asked and {"train", "train2017"}.isdisjoint(map(str.lower, places)):
            asked = training_splits(places)
        chosen = choose_splits(folders.root, asked, places, USUAL_SPLITS)
        return Splits(
            folders.root,
            chosen,
            places,
            lambda names, _: Pairing(folders).listing(places[name] for name in names),
        )
    # The pictures are somewhere else, so the labels' folders say what the splits are.
    labels = _LabelFolders()
    try:
        found = layout.find_splits(labels, folders.root, asked)
    except NoData:
        declared = [f"{place!r:.200}" for places in description.splits.values() for place in places]
        looked = ", ".join([*declared, "images/SPLIT/, SPLIT/images/, images/, SPLIT.txt, SPLIT/"])
        raise NoData(f"{folder} holds no YOLO data: looked for {looked}, pictures and labels/") from None

    def list_images(names: Sequence[str], memo: Memo) -> Listing:
        own = found if names == found.splits else layout.find_splits(labels, folders.root, names)
        return pairing.list_images(labels, own, pictures, memo)

    return Splits(found.folders.root, found.splits, [EVERYTHING], list_images)


def _places(folder: Path, description: Description, was_named: bool) -> tuple[Folders, dict[str, list[str]]]:
    """For each split, its folders of pictures, its pictures, or the files that list them."""
    # `path` is often that of the machine that the data came from, so a folder that was named comes first.
    roots = [folder, Path(os.path.abspath(folder / description.path))]
    declared = [place for places in description.splits.values() for place in places]
    for root in roots[::-1] if was_named else roots:
        folders = Folders(root)
        found = (each for place in declared if (each := locate_path(root, place)) is not None)
        if any((root / each).is_file() or folders.has_pictures(each) for each in found):
            return folders, description.splits
    folders = Folders(folder)
    return folders, dict(_usual_places(folders))


def _usual_places(folders: Folders) -> Iterator[tuple[str, list[str]]]:
    """Later places override earlier ones."""

    def first(*names: str) -> str | None:
        found = filter(None, (folders.find("", name) for name in names))
        return next((each for each in found if each not in sites and folders.has_pictures(each)), None)

    sites = [
        name for name in folders.subfolders("") if folders.find(name, "images") and folders.has_pictures(name)
    ]
    splits = [
        name for name in folders.subfolders("") if name.lower() in SPLIT_NAMES and folders.has_pictures(name)
    ]
    images = first("images", "JPEGImages", "obj_train_data", "obj")
    if images is None and folders.pictures(""):
        yield EVERYTHING, [""]
    elif images := images or first(*PICTURE_FOLDERS):
        yield EVERYTHING, [images]
    elif len(sites) > 1 and not splits:
        yield EVERYTHING, sites
    for name in *sites, *splits:
        yield name, [name]
    for name in folders.subfolders(images) if images else ():
        yield name, [f"{images}/{name}"]
    for stem, suffix in folders.stems("", TEXT).items():
        if stem.lower() in (*SPLIT_NAMES, "images"):  # the last is FiftyOne's
            yield stem.lower() if stem.lower() in SPLIT_NAMES else EVERYTHING, [stem + suffix]
