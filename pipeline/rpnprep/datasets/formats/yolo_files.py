"""Where a YOLO data set keeps its pictures and labels."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rpnprep.datasets.filesystem import (
    PICTURE_SUFFIXES,
    children,
    find_folder,
    join,
    read_lines,
    subfolders,
    tails,
)
from rpnprep.datasets.formats.pairing import Pairing
from rpnprep.datasets.formats.splits import EVERYTHING, SPLIT_NAMES, once, with_problem
from rpnprep.datasets.formats.yolo_names import Description
from rpnprep.datasets.types import Entry
from rpnprep.errors import UsageError
from rpnprep.support.limits import MAX_LIST_BYTES

PICTURE_FOLDERS = ("images", "jpegimages")
NOT_LABELS = ("classes", "labels", "readme", *SPLIT_NAMES)


def find_splits(given: Path, description: Description) -> tuple[Path, dict[str, list[str]]]:
    """The root, and for each split its folders of pictures or the files that list them."""
    folder = given.parent if given.is_file() else given
    # `path` is often that of the machine that the data came from, so a folder that was named comes first.
    roots = [folder, Path(os.path.abspath(folder / description.path))]
    declared = [place for places in description.splits.values() for place in places]
    for root in roots[::-1] if given.is_file() else roots:
        if any(_locate(root, place) is not None for place in declared):
            return root, description.splits
    splits = dict(_usual_places(folder))
    if not splits:
        usual = "images/SPLIT/, SPLIT/images/, images/, SPLIT.txt, SPLIT/"
        looked = ", ".join([*(f"{place!r:.200}" for place in declared), usual])
        raise UsageError(f"{folder} holds no YOLO pictures: looked for {looked} and pictures in it")
    return folder, splits


def _usual_places(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Later places override earlier ones."""
    names = children(root)
    images = find_folder(root, "images", "JPEGImages", "obj_train_data", "obj")
    if images is not None or any(name.endswith(PICTURE_SUFFIXES) for name in names):
        yield EVERYTHING, [images or ""]
    for key, name in subfolders(root).items():
        if key in SPLIT_NAMES or find_folder(root / name, "images"):
            yield name, [name]
    for name in subfolders(root / images).values() if images else ():
        yield name, [f"{images}/{name}"]
    for split in SPLIT_NAMES:
        if f"{split}.txt" in names:
            yield split, [names[f"{split}.txt"]]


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


class Folders:
    """Lists the images of YOLO's splits. An image is a picture: one without a label file is background."""

    def __init__(self, root: Path, context: bytes) -> None:
        self._root = root
        self._context = context
        self._pairing = cache(self._pair)
        self._locate = cache(self._locate_once)
        self._written: dict[str, str] = {}  # by the folder that it turned out to mean
        self.groups: dict[str, list[Entry]] = defaultdict(list)  # by folder of pictures

    def add(self, place: str) -> None:
        found = self._locate(place)
        if found is None:
            raise UsageError(f"{self._root}: the split's {place!r:.200} does not exist, or is above it")
        if (self._root / found).is_dir():
            pairing = self._pairing(join(found, find_folder(self._root / found, "images") or ""), True)
            strays = pairing.annotations.keys() - pairing.pictures.keys()
            labels = [stem for stem in strays if stem.split("/")[-1].split(".")[0].lower() not in NOT_LABELS]
            added = [(pairing, _entry(pairing, stem)) for stem in (*pairing.pictures, *labels)]
        else:
            added = list(self._listed(found))
        if added and not any(entry.image_id in pairing.annotations for pairing, entry in added):
            example = added[0][1].annotation
            raise UsageError(
                f"{self._root}: no picture of {place!r:.200} has labels, such as {example!r:.200}"
            )
        for pairing, entry in added:
            self.groups[pairing.picture_folder].append(entry._replace(context=self._context))

    def _listed(self, file: str) -> Iterator[tuple[Pairing, Entry]]:
        lines = (line.replace("\\", "/") for line in read_lines(self._root / file, MAX_LIST_BYTES))
        for line, count in Counter(lines).items():
            written, name = posixpath.split(line)
            if line.startswith("./") or not written:
                written = posixpath.join(posixpath.dirname(file), written)
            folder = self._locate(written)
            if folder is None:
                raise UsageError(f"{self._root / file} lists {line!r:.200}, whose folder is not there")
            stem = name.rpartition(".")[0] if name.lower().endswith(PICTURE_SUFFIXES) else name
            pairing = self._pairing(folder, False)
            yield pairing, once(_entry(pairing, stem), count, file)

    def _locate_once(self, written: str) -> str | None:
        """Refuses to take two different places for one, which would silently lose the other's images."""
        found = _locate(self._root, written)
        if found is not None:
            first = self._written.setdefault(found, written)
            missing = [place for place in (first, written) if not os.path.exists(self._root / place)]
            if missing and tails(first)[:1] != tails(written)[:1]:
                raise UsageError(f"{self._root}: {missing[-1]!r:.200} does not exist")
        return found

    def _pair(self, folder: str, deep: bool) -> Pairing:
        """Labels are where the last `images` in the path is `labels`, or else beside the pictures."""
        parts = folder.split("/")
        twins = [
            "/".join([*parts[:index], "labels", *parts[index + 1 :]])
            for index in reversed(range(len(parts)))
            if parts[index].lower() in PICTURE_FOLDERS
        ]
        return Pairing(self._root, find_folder(self._root, *twins) or folder, ".txt", folder, deep)


def _entry(pairing: Pairing, stem: str) -> Entry:
    entry = pairing.entry(stem)
    if stem in pairing.annotations or stem not in pairing.pictures:
        return entry
    background = Entry(stem, entry.annotation, pairing.picture(stem), payload=b"")
    return with_problem(background, "no_label_file", "note", "there is no label file: background only")
