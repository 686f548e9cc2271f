"""Where a YOLO data set keeps its pictures and labels. An image is a picture, and a split names pictures."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.entries import as_background, merge, note, once, twins_noted, without_picture
from rpnprep.datasets.folders import Folders, below, is_within, join, tails
from rpnprep.datasets.formats import layout, pairing
from rpnprep.datasets.formats.yolo_names import Description
from rpnprep.datasets.picture_search import PICTURE_FOLDERS, PictureSearch, as_path
from rpnprep.datasets.pictures import without_suffix
from rpnprep.datasets.problems import Problem
from rpnprep.datasets.splits import (
    EVERYTHING,
    SPLIT_NAMES,
    choose_splits,
    is_of_another_split,
    split_lines,
    training_splits,
    without_comment,
)
from rpnprep.datasets.types import Classes, Entry, Listing, NoData
from rpnprep.errors import UsageError
from rpnprep.support.memo import Memo

USUAL_SPLITS = ("train", "train2017", EVERYTHING)
LABEL_FOLDERS = ("labels", "annotations")
TEXT = (".txt",)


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
            lambda names, _: _Pairs(folders).listing(places[name] for name in names),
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
        found = (each for place in declared if (each := _locate(root, place)) is not None)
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


def _locate(root: Path, written: str) -> str | None:
    """The path relative to `root` that `written` means.

    Exports write paths from elsewhere, such as `../train/images` or `data/obj`. If the path does not exist
    as written, its leading folders are dropped until the rest does. A folder above the root, such as `/`,
    is never meant, and listing it could take hours.
    """
    if os.path.exists(root / written):
        if (root / written).resolve() in root.resolve().parents:
            return None
        relative = Path(os.path.relpath(root / written, root)).as_posix()
        return "" if relative == "." else relative
    for tail in tails(written):
        if os.path.exists(root / tail):
            return tail
        if tail.partition("/")[0].lower() in SPLIT_NAMES:  # without it, the rest is another split's
            break
    return None


class _Pairs:
    """Gives the pictures of some splits their labels. One without a label file is background."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._root = folders.root
        self._search = PictureSearch(folders)
        self._locate = cache(self._locate_once)
        self._label_folders = cache(self._find_label_folders)
        self._twins = cache(lambda folder: folders.twins([folder]))
        self._written: dict[str, str] = {}  # by the folder that it turned out to mean
        self._groups: dict[str, list[Entry]] = defaultdict(list)  # by the folder that ids start from
        self._kept: set[str | None] = set()  # their pictures
        self._notes: list[Problem] = []

    def listing(self, splits: Iterable[list[str]]) -> Listing:
        places = [place for split in splits for place in split]
        for place in places:
            self._add(place)
        entries = merge(self._groups)
        if entries and not any(entry.payload is None for entry in entries):
            example = entries[0].annotation
            raise NoData(
                f"{self._root}: no picture of {places[0]!r:.200} has labels, such as {example!r:.200}"
            )
        example = self._notes[0].file if self._notes else ""
        return Listing(entries, Classes((), ""), self._notes, self._search.unmatched(entries, example))

    def _add(self, place: str) -> None:
        if without_suffix(place) != place and not (self._root / place).is_dir():
            self._add_listed([place], "", "the split")
        elif (found := self._locate(place)) is None:
            raise UsageError(f"{self._root}: the split's {place!r:.200} does not exist, or is above it")
        elif (self._root / found).is_dir():
            self._add_folder(found)
        else:
            self._add_listed(split_lines(self._root / found), posixpath.dirname(found), found)

    def _add_folder(self, top: str) -> None:
        """Every picture below it. A label that is left over may be that of a picture in another subfolder."""
        inner = self._folders.find(top, "images")
        tree = list(self._folders.walk(top))
        noted = len(self._notes)
        entries = []
        for folder in tree:
            base = inner if inner and is_within(folder, inner) else top
            prefix = below(folder, base)
            entries += [
                (base, self._entry(folder, stem, join(prefix, stem)))
                for stem in self._folders.pictures(folder)
            ]

        used = {entry.annotation for _, entry in entries} | {each.file for each in self._notes[noted:]}
        left = [file for file in self._labels_for(tree) if file not in used]
        labels = _by_name([entry.picture or "" for _, entry in entries], left) if left else {}
        for base, entry in entries:
            if entry.payload is not None and entry.picture in labels:
                entry = Entry(entry.image_id, labels[entry.picture], entry.picture)
                used.add(entry.annotation)
            self._keep(base, entry)
        self._notes += [
            each for file in left if file not in used for each in without_picture(Path(file).stem, file)
        ]

    def _labels_for(self, tree: list[str]) -> Iterator[str]:
        """Every label file that goes with a folder and those below it."""
        holders = {
            each for folder in filter(self._folders.pictures, tree) for each in self._label_folders(folder)
        }
        holders.update(folder for folder in tree if "labels" in below(folder, tree[0]).lower().split("/"))
        if mirror := self._mirror(tree[0]):
            holders.update(self._folders.walk(mirror))
        for folder in sorted(holders):
            yield from (
                join(folder, stem + suffix) for stem, suffix in self._folders.stems(folder, TEXT).items()
            )

    def _keep(self, base: str, entry: Entry) -> None:
        """Splits may overlap."""
        if entry.picture not in self._kept:
            self._kept.add(entry.picture)
            self._groups[base].append(entry)

    def _add_listed(self, lines: list[str], beside: str, where: str) -> None:
        """`beside` is the folder that a bare name, or a path that starts with `./`, is in."""
        counts: Counter[str] = Counter()
        for line in lines:
            is_a_picture = without_suffix(line) != line and not line.startswith("#")
            counts[as_path(line if is_a_picture else without_comment(line))] += 1
        del counts[""]
        places = {}  # by line: the picture's folder and stem
        for line in counts:
            written, name = posixpath.split(line)
            folder = self._locate(
                posixpath.join(beside, written) if line.startswith("./") or not written else written
            )
            if folder is not None and self._folders.pictures(folder):
                places[line] = folder, without_suffix(name)
        moved = [line for line in counts if line not in places]
        found = self._search.find(
            [[line] for line in moved], [], where, lambda folder, _: is_of_another_split(folder, where)
        )
        places |= {moved[at]: posixpath.split(without_suffix(each)) for at, each in found.pictures.items()}
        known = set(map(posixpath.dirname, places))
        for line, count in counts.items():
            if posixpath.dirname(line) not in known:
                raise UsageError(f"{self._root}: {where} lists {line!r:.200}, whose folder is not there")
            folder, stem = places.get(line, ("", ""))
            if stem in self._folders.pictures(folder):
                self._keep(folder, once(self._entry(folder, stem, stem), count, where))
            else:
                detail = f"it lists {line:.200}, which is not there and is left out"
                self._notes.append(note("no_picture", where, detail, Path(line).stem))

    def _entry(self, folder: str, stem: str, image_id: str) -> Entry:
        picture = join(folder, stem + self._folders.pictures(folder)[stem])
        holders = self._label_folders(folder)
        files = [
            join(each, stem + end) for each in holders if (end := self._folders.stems(each, TEXT).get(stem))
        ]
        for other in files[1:]:
            self._notes.append(note("other_annotations", other, f"{files[0]} is read instead", image_id))
        if not files:
            return as_background(Entry(image_id, join(holders[0], f"{stem}.txt"), picture))
        return twins_noted(Entry(image_id, files[0], picture), self._twins(folder))

    def _find_label_folders(self, folder: str) -> list[str]:
        """Where `labels` stands for the pictures' folder in the path, and then beside the pictures."""
        mirror = self._mirror(folder)
        if mirror is None and self._folders.stems(folder, TEXT).keys().isdisjoint(
            self._folders.pictures(folder)
        ):
            mirror = self._mirror(folder, of_any_name=True)
        return [folder] if mirror is None else [mirror, folder]

    def _mirror(self, folder: str, of_any_name: bool = False) -> str | None:
        """`labels` may stand for a folder of an unusual name only where no usual one is beside it."""
        parts = [*filter(None, folder.split("/")), ""]
        for place, part in reversed(list(enumerate(parts))):
            above = "/".join(parts[:place])
            if of_any_name:
                fits = part.lower() not in ("..", *SPLIT_NAMES) and not self._folders.find(
                    above, *PICTURE_FOLDERS
                )
            else:
                fits = part.lower() in map(str.lower, PICTURE_FOLDERS)
            mirrors = ("/".join([name, *parts[place + 1 :]]) for name in LABEL_FOLDERS)
            if fits and (found := self._folders.find(above, *mirrors)):
                return found
        return None

    def _locate_once(self, written: str) -> str | None:
        """Refuses to take two different places for one, which would silently lose the other's images."""
        found = _locate(self._root, written)
        if found is not None:
            first = self._written.setdefault(found, written)
            missing = [place for place in (first, written) if not os.path.exists(self._root / place)]
            if missing and tails(first)[:1] != tails(written)[:1]:
                raise UsageError(f"{self._root}: {missing[-1]!r:.200} does not exist")
        return found


def _by_name(pictures: list[str], labels: list[str]) -> dict[str, str]:
    """By picture, its label where one lies deeper than the other: images/day/a.jpg and labels/a.txt."""

    def alone(files: list[str]) -> dict[str, str]:
        stems = [Path(file).stem.lower() for file in files]
        uses = Counter(stems)
        return {stem: file for stem, file in zip(stems, files, strict=True) if uses[stem] == 1}

    def place(file: str) -> str:
        return "/".join(each for each in file.lower().split("/")[:-1] if each not in ("images", "labels"))

    picture_of = alone(pictures)
    pairs = ((picture_of[stem], label) for stem, label in alone(labels).items() if stem in picture_of)
    return {
        picture: label
        for picture, label in pairs
        if is_within(place(picture), place(label)) or is_within(place(label), place(picture))
    }
