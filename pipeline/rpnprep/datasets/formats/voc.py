"""PASCAL VOC's folders: a devkit of several years, one year, or XML files beside their pictures."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.files import children, files_by_stem, find_folder, join
from rpnprep.datasets.formats.voc_xml import parse
from rpnprep.datasets.listing import EVERYTHING, Pairing, choose_splits, merge
from rpnprep.datasets.record import Dataset, Entry
from rpnprep.errors import UsageError

__all__ = ["list_images", "parse"]

USUAL_SPLITS = ("trainval", "train", "default")  # `default` is CVAT's


class Part(NamedTuple):
    """A folder of annotations and what goes with it. Paths are relative to the root."""

    name: str  # its folder in a devkit, such as VOC2007; "" if it is the root
    annotations: str
    pictures: str | None
    split_files: dict[str, str]


def list_images(root: Path, splits: Sequence[str]) -> Dataset:
    root, parts = _find_parts(root)
    if len(parts) == 1 and parts[0].name.lower() not in ("train", "val", "valid", "test"):
        # The same files get the same relative paths, whichever folder above them was given.
        root, parts = _find_parts(root / parts[0].name)
    sources = _sources(root, parts)
    names = choose_splits(root, _expand(splits, root, parts), sources, (*USUAL_SPLITS, EVERYTHING))
    pairings: dict[str, Pairing] = {}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for name in names:
        part, split_file = sources[name]
        if part.name not in pairings:
            deep = part.annotations != part.name
            pairings[part.name] = Pairing(root, part.annotations, ".xml", part.pictures, deep=deep)
        groups[part.name] += pairings[part.name].entries(split_file)
    folders = tuple(part.annotations for part in parts)
    return Dataset("voc", root, names, merge(groups), annotation_folders=folders)


def _find_parts(root: Path) -> tuple[Path, list[Part]]:
    if root.name.lower() == "annotations" and root.is_dir():
        root = root.parent
    if part := _part(root, ""):
        return root, [part]
    devkit = root / (find_folder(root, "VOCdevkit") or "")
    if parts := [part for name in children(devkit).values() if (part := _part(devkit, name))]:
        return devkit, parts
    raise UsageError(
        f"{root} holds no VOC data: looked for Annotations/ or *.xml in it, in its folders "
        "(such as VOC2007/ or train/) and in those of VOCdevkit/"
    )


def _part(root: Path, name: str) -> Part | None:
    folder = root / name
    if not folder.is_dir():
        return None
    annotations = find_folder(folder, "Annotations", "xmls", "xml")
    if annotations is None and not any(child.endswith(".xml") for child in children(folder)):
        return None
    pictures = find_folder(folder, "JPEGImages", "images", "PNGImages", "imgs")
    split_files = {}
    if lists := find_folder(folder, "ImageSets/Main", "ImageSets"):
        found = files_by_stem(folder, lists, (".txt",), deep=False)
        split_files = {stem: join(name, f"{lists}/{stem}{suffix}") for stem, suffix in found.items()}
    annotations = join(name, annotations or "")
    return Part(name, annotations, join(name, pictures) if pictures else annotations, split_files)


def _prefix(root: Path, part: Part) -> str:
    """What stands before the part's splits: 2007 for VOC2007."""
    return re.sub(r"(?i)^voc[_-]?(?=\d)", "", part.name or root.name)


def _sources(root: Path, parts: Sequence[Part]) -> dict[str, tuple[Part, str | None]]:
    """Every split's part and file, by name. No file stands for all of the part's annotations."""
    sources: dict[str, tuple[Part, str | None]] = {}
    for part in parts:
        prefix = _prefix(root, part)
        if part.name and not part.split_files:
            sources[prefix] = part, None
            continue
        for split, file in ({EVERYTHING: None} | part.split_files).items():
            sources[f"{prefix}_{split}" if part.name else split] = part, file
    return sources


def _expand(splits: Sequence[str], root: Path, parts: Sequence[Part]) -> list[str]:
    """`splits` as `_sources` names them: `07` is 2007's trainval, and `val` is that of every year."""
    sources = _sources(root, parts)
    prefixes = [_prefix(root, part) for part in parts]

    def meanings(split: str) -> list[str]:
        if split in sources:
            return [split]
        if re.fullmatch(r"(20)?\d\d", split):
            split = f"20{split[-2:]}_trainval"
        if not parts[0].name:
            split = split.removeprefix(f"{prefixes[0]}_")
        return [name for name in (split, *(f"{prefix}_{split}" for prefix in prefixes)) if name in sources]

    if not splits:
        return next(filter(None, map(meanings, USUAL_SPLITS)), [])
    return [name for split in splits for name in meanings(split) or [split]]
