"""Give the pictures that a YOLO split names their labels. An image is a picture."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from rpnprep.datasets.entries import as_background, merge, note, once, twins_noted, without_picture
from rpnprep.datasets.folders import Folders, below, is_within, join, tails
from rpnprep.datasets.picture_search import PICTURE_FOLDERS, PictureSearch, as_path
from rpnprep.datasets.pictures import without_suffix
from rpnprep.datasets.problems import Problem
from rpnprep.datasets.splits import (
    SPLIT_NAMES,
    is_of_another_split,
    split_lines,
    without_comment,
)
from rpnprep.datasets.types import Classes, Entry, Listing, NoData
from rpnprep.errors import UsageError

LABEL_FOLDERS = ("labels", "annotations")
TEXT = (".txt",)


def locate_path(root: Path, written: str) -> str | None:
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


class Pairing:
    """A picture without a label file is background."""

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
        lists = list(map(self._add, places))
        listed = [picture for each in lists for picture in each] if all(lists) else []
        entries = merge(self._groups)
        if entries and not any(entry.payload is None for entry in entries):
            example = entries[0].annotation
            raise NoData(
                f"{self._root}: no picture of {places[0]!r:.200} has labels, such as {example!r:.200}"
            )
        example = self._notes[0].file if self._notes else ""
        return Listing(
            entries, Classes((), ""), self._notes, self._search.unmatched(entries, example), listed
        )

    def _add(self, place: str) -> list[str]:
        """If it is a text file, returns the picture of each line."""
        if without_suffix(place) != place and not (self._root / place).is_dir():
            self._add_listed([place], "", "the split")
        elif (found := self._locate(place)) is None:
            raise UsageError(f"{self._root}: the split's {place!r:.200} does not exist, or is above it")
        elif (self._root / found).is_dir():
            self._add_folder(found)
        else:
            return self._add_listed(split_lines(self._root / found), posixpath.dirname(found), found)
        return []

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

    def _add_listed(self, lines: list[str], beside: str, where: str) -> list[str]:
        """Returns the picture of each line that names one; it is empty if that is not there.

        `beside` is the folder that a bare name, or a path that starts with `./`, is in.
        """
        lines = list(filter(None, map(_path_on, lines)))
        counts = Counter(lines)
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
        pictures = {}
        for line, count in counts.items():
            if posixpath.dirname(line) not in known:
                raise UsageError(f"{self._root}: {where} lists {line!r:.200}, whose folder is not there")
            folder, stem = places.get(line, ("", ""))
            if stem in self._folders.pictures(folder):
                entry = self._entry(folder, stem, stem)
                pictures[line] = entry.picture
                self._keep(folder, once(entry, count, where))
            else:
                detail = f"it lists {line:.200}, which is not there and is left out"
                self._notes.append(note("no_picture", where, detail, Path(line).stem))
        return [pictures.get(line) or "" for line in lines]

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
        found = locate_path(self._root, written)
        if found is not None:
            first = self._written.setdefault(found, written)
            missing = [place for place in (first, written) if not os.path.exists(self._root / place)]
            if missing and tails(first)[:1] != tails(written)[:1]:
                raise UsageError(f"{self._root}: {missing[-1]!r:.200} does not exist")
        return found


def _path_on(line: str) -> str:
    is_a_picture = without_suffix(line) != line and not line.startswith("#")
    return as_path(line if is_a_picture else without_comment(line))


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
