"""Where a COCO data set keeps its JSON files and its pictures."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from rpnprep.datasets.filesystem import (
    PICTURE_SUFFIXES,
    children,
    files_by_stem,
    find_folder,
    join,
    subfolders,
    tails,
)
from rpnprep.datasets.formats.splits import EVERYTHING
from rpnprep.errors import UsageError

OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
# Names that say nothing about the split: Roboflow's, FiftyOne's, Label Studio's and the obvious ones.
PLAIN_NAMES = ("_annotations.coco.json", "labels.json", "result.json", "annotations.json", "instances.json")


def find_files(root: Path) -> tuple[Path, dict[str, str]]:
    """The data set's root, and the JSON file of each split. `root` may be that of one of them."""
    given = root.name if root.is_file() else None
    folder = root.parent if given else root
    inner = folder.name if folder.name.lower() == "annotations" else ""
    root = folder.parent if inner else folder
    if given and not given.lower().startswith("instances_"):
        # The files beside it are other splits, which have a say in the class list.
        return root, _json_files(root, inner) | {split_name(given): join(inner, given)}
    for place in (inner,) if inner or given else (find_folder(root, "annotations"), ""):
        if place is not None and (files := _json_files(root, place)):
            return root, files
    files = {
        split: f"{split}/{names[plain]}"
        for split in subfolders(root).values()
        for names in [children(root / split)]
        for plain in reversed(PLAIN_NAMES)
        if plain in names
    }
    if not files:
        looked = f"annotations/*.json, *.json and SPLIT/{PLAIN_NAMES[0]}"
        raise UsageError(f"{folder} holds no COCO data: looked for {looked}")
    return root, files


def split_name(file: str) -> str:
    """`train2017` for instances_train2017.json."""
    if file.lower() in PLAIN_NAMES:
        return EVERYTHING
    return re.sub(r"(?i)^instances_|\.json$", "", file)


def _json_files(root: Path, folder: str) -> dict[str, str]:
    names = [name for key, name in children(root / folder).items() if key.endswith(".json")]
    official = [name for name in names if name.lower().startswith("instances_")]
    names = official or [name for name in names if not name.lower().startswith(OTHER_TASKS)]
    return {split_name(name): join(folder, name) for name in names}


class Pictures:
    """Finds the pictures that one JSON file names, listing each folder once and never leaving the root."""

    def __init__(self, root: Path, split: str, json_file: str) -> None:
        beside = posixpath.dirname(json_file)
        places = (split, f"images/{split}", f"{split}/images", join(beside, "data"), "images", "JPEGImages")
        found = [find_folder(root, place) for place in places]
        self._root = root
        self._folders = list(dict.fromkeys([*filter(None, found), beside, ""]))
        self._listings: dict[str, tuple[set[str], dict[str, str]]] = {}
        self._searches: dict[str, list[str]] = {}

    def find(self, file_name: str) -> str | None:
        prefix, _, name = file_name.replace("\\", "/").rpartition("/")
        if prefix not in self._searches:
            self._searches[prefix] = list(self._places(prefix))
        for folder in self._searches[prefix]:
            names, stems = self._listings[folder]
            if name in names:
                return join(folder, name)
            stem = name.rpartition(".")[0] or name
            if stem in stems:  # converted to another type since
                return join(folder, stem + stems[stem])
        return None

    def _places(self, prefix: str) -> Iterator[str]:
        """The folders with pictures that `prefix` may mean. It is often a path on another machine."""
        for tail in (*tails(prefix), ""):
            for base in self._folders:
                folder = join(base, tail)
                if folder not in self._listings and os.path.isdir(self._root / folder):
                    stems = files_by_stem(self._root, folder, PICTURE_SUFFIXES, deep=False)
                    self._listings[folder] = set(os.listdir(self._root / folder)), stems
                if folder in self._listings and self._listings[folder][1]:
                    yield folder
