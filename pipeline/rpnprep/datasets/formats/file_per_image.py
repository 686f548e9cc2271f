"""Data sets that keep an annotation file per image, and list their splits in text files: VOC and KITTI."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.config.inputs import Format
from rpnprep.datasets.filesystem import children, files_by_stem, find_folder, join, subfolders
from rpnprep.datasets.formats.pairing import Pairing
from rpnprep.datasets.formats.splits import EVERYTHING, SPLIT_NAMES, choose_splits, merge
from rpnprep.datasets.types import ClassSearch, Dataset, FindPicture, HasOnly
from rpnprep.errors import UsageError

USUAL_SPLITS = ("trainval", "train", "default", EVERYTHING)  # `default` is CVAT's


class Layout(NamedTuple):
    """The names that a format's folders go by, the likeliest first; and what only some formats can do."""

    format: Format
    suffix: str
    wrapper: str  # a folder that the official archives put around everything
    annotations: tuple[str, ...]
    pictures: tuple[str, ...]
    split_lists: tuple[str, ...]
    usual_classes: tuple[str, ...] = ()  # these two as in ClassSearch
    has_only: HasOnly | None = None
    find_picture: FindPicture | None = None


class Part(NamedTuple):
    """A folder of annotations and what goes with it. Paths are relative to the root."""

    name: str  # its folder where the root holds several, such as VOC2007 or train; else ""
    annotations: str
    pictures: str
    split_files: dict[str, str]


def list_folders(layout: Layout, root: Path, splits: Sequence[str]) -> Dataset:
    root, parts = _find_parts(layout, root)
    sources = dict(_sources(root, parts))
    names = choose_splits(root, _expand(splits, root, parts, list(sources)), sources, USUAL_SPLITS)
    groups = {
        part.name: Pairing(
            root, part.annotations, layout.suffix, part.pictures, find_picture=layout.find_picture
        ).entries(split_files)
        for part in parts
        if (split_files := [sources[name][1] for name in names if sources[name][0] is part])
    }
    folders = tuple(part.annotations for part in parts)
    search = ClassSearch(folders, layout.suffix, layout.usual_classes, layout.has_only)
    lists = tuple(filter(None, (sources[name][1] for name in names)))
    return Dataset(layout.format, root, names, merge(groups), class_search=search, split_files=lists)


def _find_parts(layout: Layout, root: Path) -> tuple[Path, list[Part]]:
    """The root is moved so that files get the same relative paths, whichever folder near them was given."""
    if not root.is_dir():
        raise UsageError(f"{root} is a file; data.root is the data set's folder")
    if upward := _root_above(layout, root):
        return upward[0], [_part(layout, upward[0], "", upward[1])]

    def annotations(folder: Path, loose: bool) -> str | None:
        if not loose:
            return find_folder(folder, *layout.annotations)
        return "" if any(name.endswith(layout.suffix) for name in children(folder)) else None

    inner = root / (find_folder(root, layout.wrapper) or "")
    for loose in (False, True):  # so that a stray file never hides a proper layout
        if (found := annotations(root, loose)) is not None:
            return root, [_part(layout, root, "", found)]
        parts = [
            _part(layout, inner, name, found)
            for name in subfolders(inner).values()
            if (found := annotations(inner / name, loose)) is not None
        ]
        if len(parts) == 1 and parts[0].name.lower() not in SPLIT_NAMES:
            return _find_parts(layout, inner / parts[0].name)
        if parts:
            return inner, parts
    folders = ", ".join(f"{name}/" for name in layout.annotations)
    raise UsageError(
        f"{root} holds no {layout.format.upper()} data: looked for {folders} and *{layout.suffix} "
        f"in it, in its folders and in those of {layout.wrapper}/"
    )


def _root_above(layout: Layout, folder: Path) -> tuple[Path, str] | None:
    """The root and its annotations, if `folder` is the annotations' own folder or on the way to it."""
    inside = find_folder(folder, *layout.annotations)
    for above in reversed(folder.parents[:2]):
        annotations = join(folder.relative_to(above).as_posix(), inside or "")
        if annotations.lower() in map(str.lower, layout.annotations):
            return above, annotations
    return None


def _part(layout: Layout, root: Path, name: str, annotations: str) -> Part:
    folder = root / name
    split_files = {}
    if lists := find_folder(folder, *layout.split_lists):
        found = files_by_stem(folder, lists, (".txt",), deep=False)
        split_files = {stem: join(name, f"{lists}/{stem}{suffix}") for stem, suffix in found.items()}
    elif annotations:
        files = children(folder)
        split_files = {key: join(name, files[f"{key}.txt"]) for key in SPLIT_NAMES if f"{key}.txt" in files}
    if annotations.lower().startswith("training/"):
        # KITTI's test images have no labels, and their ids are also those of training images.
        split_files.pop("test", None)
    pictures = find_folder(folder, *layout.pictures) or annotations
    return Part(name, join(name, annotations), join(name, pictures), split_files)


def _prefix(root: Path, part: Part) -> str:
    """What stands before the part's splits: 2007 for VOC2007."""
    return re.sub(r"(?i)^voc(?=\d{4}$)", "", part.name or root.name)


def _sources(root: Path, parts: Sequence[Part]) -> Iterator[tuple[str, tuple[Part, str | None]]]:
    """Every split's name, part and file. No file stands for all of the part's annotations."""
    for part in parts:
        prefix = _prefix(root, part)
        if part.name and not part.split_files:
            yield prefix, (part, None)
            continue
        for split, file in ({EVERYTHING: None} | part.split_files).items():
            yield f"{prefix}_{split}" if part.name else split, (part, file)


def _expand(splits: Sequence[str], root: Path, parts: Sequence[Part], known: Sequence[str]) -> list[str]:
    """`splits` as `_sources` names them: `07` is 2007's trainval, and `val` is that of every year."""
    prefixes = [_prefix(root, part) for part in parts]
    spelled = {name.lower(): name for name in known}

    def meanings(split: str) -> list[str]:
        if split in known:
            return [split]
        if re.fullmatch(r"(20)?\d\d", split):
            split = f"20{split[-2:]}_trainval"
        if not parts[0].name:
            split = split.removeprefix(f"{prefixes[0]}_")
        guesses = [split, *(f"{prefix}_{split}" for prefix in prefixes), *prefixes * (split == EVERYTHING)]
        return [spelled[guess.lower()] for guess in guesses if guess.lower() in spelled]

    if not splits:
        return next(filter(None, map(meanings, USUAL_SPLITS)), [])
    return [name for split in splits for name in meanings(split) or [split]]
