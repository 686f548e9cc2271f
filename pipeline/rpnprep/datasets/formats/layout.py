"""Find the folders and splits of a data set that keeps an annotation file per image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.folders import Folders, below, is_within, join
from rpnprep.datasets.picture_search import PICTURE_FOLDERS
from rpnprep.datasets.splits import EVERYTHING, SPLIT_NAMES, SPLIT_WORD, choose_splits, training_splits
from rpnprep.datasets.types import NoData

USUAL_SPLITS = ("trainval", "train", "default")  # `default` is CVAT's
BACKGROUND = re.compile(r"(?i)background|negative")  # a folder of pictures without objects


class Layout:
    """The names that a format's folders go by, the likeliest first. A format overrides what differs."""

    title: str
    suffix: str
    states_size = False
    wrapper = ""  # a folder that the official archives put around everything
    annotations: tuple[str, ...] = ("labels",)
    pictures: tuple[str, ...] = PICTURE_FOLDERS
    split_lists: tuple[str, ...] = ("ImageSets",)

    def prefix(self, folder: str) -> str:
        """What stands before the names of this folder's splits."""
        return folder

    def spelled_out(self, split: str) -> str:
        return split

    def has_labels(self, annotations: str, split: str) -> bool:
        """Whether a split file's ids are those of this folder of annotations."""
        return True

    def named_pictures(self, content: bytes) -> list[str]:
        """The paths that an annotation gives for its picture, the likeliest first."""
        return []


class Part(NamedTuple):
    """A folder of annotations and what goes with it. Paths are relative to the root."""

    name: str  # the root's folder that it lies in, where there are several such as VOC2007 or train; else ""
    folder: str  # that holds its annotations, pictures and split files
    annotations: str
    split_files: dict[str, str]
    passed_over: tuple[str, ...] = ()  # other folders of annotations beside it


class Source(NamedTuple):
    """A split's share of a part: the ids in a file, or else the annotations below a folder."""

    part: Part
    split_file: str | None = None
    subfolder: str = ""


class Found(NamedTuple):
    folders: Folders
    parts: dict[str, Part]  # by their folders
    splits: tuple[str, ...]
    sources: list[Source]  # of those splits


def find_splits(layout: Layout, root: Path, asked: Sequence[str]) -> Found:
    folders, parts = _find_parts(layout, root)
    sources = defaultdict(list)
    for name, source in _sources(layout, folders, parts):
        sources[name].append(source)
    prefixes = list(
        dict.fromkeys(layout.prefix(part.name or (folders.root / part.folder).name) for part in parts)
    )
    spelled = {name.lower(): name for name in sources}

    def meanings(split: str) -> list[str]:
        """As `_sources` names them: `val` is that of every part."""
        if split in sources:
            return [split]
        split = layout.spelled_out(split)
        if not parts[0].name:
            split = split.removeprefix(f"{prefixes[0]}_")
        guesses = [split, *(f"{prefix}_{split}" for prefix in prefixes), *prefixes * (split == EVERYTHING)]
        return [spelled[guess.lower()] for guess in guesses if guess.lower() in spelled]

    if asked:
        wanted = [name for split in asked for name in meanings(split) or [split]]
    else:
        of_folders = [name for name, own in sources.items() if not own[0].split_file]
        usual = next(filter(None, map(meanings, USUAL_SPLITS)), [])
        wanted = usual or training_splits(of_folders) or meanings(EVERYTHING)
    names = choose_splits(folders.root, wanted, sources, USUAL_SPLITS)
    chosen = [source for name in names for source in sources[name]]
    return Found(folders, {part.folder: part for part in parts}, names, chosen)


def _sources(layout: Layout, folders: Folders, parts: Sequence[Part]) -> Iterator[tuple[str, Source]]:
    for part in parts:
        own = {EVERYTHING: Source(part)} | {
            name: Source(part, file) for name, file in part.split_files.items()
        }
        if not part.name:
            if len(own) == 1 and not folders.stems(part.annotations, (layout.suffix,)):
                pictures = None if layout.states_size else folders.find(part.folder, *layout.pictures)
                names = (
                    name
                    for top in filter(None, (part.annotations, pictures))
                    for name in folders.subfolders(top)
                )
                own |= {name: Source(part, None, name) for name in names}
            yield from own.items()
        elif part.split_files:
            yield from ((f"{layout.prefix(part.name)}_{name}", source) for name, source in own.items())
        else:
            yield layout.prefix(part.name), Source(part)


def _find_parts(layout: Layout, root: Path) -> tuple[Folders, list[Part]]:
    """The root is moved so that files get the same relative paths, whichever folder near them was given."""
    if not root.is_dir():
        raise NoData(f"{root} is a file; data.root is the data set's folder")
    folders = Folders(root)
    inside = _annotation_folders(layout, folders, "")
    for above in reversed(root.parents[:2]):  # `root` may be the annotations' own folder, or on the way to it
        annotations = join(root.relative_to(above).as_posix(), inside[0] if inside else "")
        if annotations.lower() in map(str.lower, layout.annotations):
            folders = Folders(above)
            return folders, [_part(layout, folders, "", "", [annotations])]
    if inside:
        return folders, [_part(layout, folders, "", "", inside)]

    def would_lose_pictures(inner: str) -> bool:
        return not folders.has_pictures(inner) and folders.has_pictures("")

    if (wrapper := folders.find("", layout.wrapper)) and not would_lose_pictures(wrapper):
        return _find_parts(layout, root / wrapper)

    parts = _parts_below(layout, folders)
    if not parts:
        looked = ", ".join(f"{name}/" for name in layout.annotations)
        raise NoData(
            f"{root} holds no {layout.title} data: looked for {looked} and *{layout.suffix} below it"
        )
    only = parts[0].name
    if not only or only != parts[-1].name or only.lower() in SPLIT_NAMES:
        return folders, parts
    if len(parts) == 1 and would_lose_pictures(only):
        return folders, [parts[0]._replace(name="")]
    return _find_parts(layout, root / only)


def _parts_below(layout: Layout, folders: Folders) -> list[Part]:
    """Loose files count beside their pictures, in a split's folder, or if there are no others."""
    tops = {name: list(_parts_in(layout, folders, name)) for name in folders.subfolders("")}
    parts = [part for found in tops.values() for part in found]
    has_layout = any(part.name == part.folder != part.annotations for part in parts)
    is_flat = not has_layout and _is_paired(layout, folders, "")
    if is_flat or (not parts and folders.stems("", (layout.suffix,))):
        return [_part(layout, folders, "", "", [""])]
    for name, found in tops.items():
        if not found and (not parts or SPLIT_WORD.fullmatch(name)) and _holds(layout, folders, name):
            found.append(_part(layout, folders, name, name, [name]))
    return [part for found in tops.values() for part in found]


def _parts_in(layout: Layout, folders: Folders, top: str) -> list[Part]:
    """Every folder below `top` that has annotations; and if one has, those that have only pictures."""
    labelled, bare = [], []
    taken: set[str] = set()
    for folder in folders.walk(top, only_readable=not SPLIT_WORD.fullmatch(top)):
        if folder in taken or posixpath.dirname(folder) in taken:
            taken.add(folder)
            continue
        pictures = folders.find(folder, *layout.pictures)
        found = [each for each in _annotation_folders(layout, folders, folder) if each not in taken]
        if not found and _is_paired(layout, folders, folder):
            found = [folder]
        if found:
            labelled.append(_part(layout, folders, top, folder, found))
            if folder == top and labelled[0].split_files:
                return labelled
            taken.update(found, filter(None, [pictures]))
        elif (pictures or BACKGROUND.match(posixpath.basename(folder))) and not _holds(
            layout, folders, folder
        ):
            bare.append(Part(top, folder, join(folder, layout.annotations[-1]), {}))
            taken.add(folder)
    return labelled + bare if labelled else []


def _is_paired(layout: Layout, folders: Folders, folder: str) -> bool:
    """Whether an annotation lies beside its picture here."""
    return not folders.stems(folder, (layout.suffix,)).keys().isdisjoint(folders.pictures(folder))


def _annotation_folders(layout: Layout, folders: Folders, folder: str) -> list[str]:
    found = filter(None, (folders.find(folder, name) for name in layout.annotations))
    return [each for each in found if _holds(layout, folders, each)]


def _holds(layout: Layout, folders: Folders, top: str) -> bool:
    return any(folders.stems(each, (layout.suffix,)) for each in folders.walk(top, only_readable=True))


def _part(layout: Layout, folders: Folders, name: str, folder: str, found: Sequence[str]) -> Part:
    annotations = found[0]
    lists = folders.find(folder, *layout.split_lists)
    files = {}
    if lists is not None:
        files = {stem: join(lists, stem + suffix) for stem, suffix in folders.stems(lists, (".txt",)).items()}
    elif annotations != folder:
        stems = folders.stems(folder, (".txt",)).items()
        files = {stem.lower(): join(folder, stem + end) for stem, end in stems if stem.lower() in SPLIT_NAMES}
    files = {
        split: file for split, file in files.items() if layout.has_labels(below(annotations, folder), split)
    }
    return Part(
        name, folder, annotations, files, tuple(each for each in found if not is_within(annotations, each))
    )
