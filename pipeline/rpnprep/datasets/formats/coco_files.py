"""Which JSON files are a COCO data set's splits, and which of them belong together."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.folders import Folders, join
from rpnprep.datasets.formats import coco_json
from rpnprep.datasets.splits import EVERYTHING, SPLIT_WORD, choose_splits, roles
from rpnprep.datasets.types import NoData
from rpnprep.errors import UsageError
from rpnprep.support.wording import listed

USUAL_SPLITS = ("train2017", "train", "train2014", "trainval", "default")
OTHER_TASKS = re.compile(r"(?i)captions_|image_info_|panoptic_|person_keypoints_|stuff_")
# Names that say nothing about the split: Roboflow's, FiftyOne's, Label Studio's and the obvious ones.
PLAIN_NAMES = ("_annotations.coco.json", "labels.json", "result.json", "annotations.json", "instances.json")
MOST_SPLITS = 16  # with more JSON files in a folder, it is too slow to open each to see what it is


class Files(NamedTuple):
    folders: Folders
    chosen: dict[str, str]  # by split
    siblings: list[str]  # those and the data set's other splits, the training split first


def find_files(given: Path, asked: Sequence[str]) -> Files:
    """`given` is the data set's folder, its `annotations` folder, or one of its JSON files."""
    folder = given.parent if given.is_file() else given
    inner = folder.name if folder.name.lower() == "annotations" else ""
    folders = Folders(folder.parent if inner else folder)
    named = join(inner, given.name) if given.is_file() else None
    found = _json_files(folders, inner) if inner or named else list(_everywhere(folders))
    by_split = defaultdict(list)
    for file in found:
        by_split[split_name(file)].append(file)
    if named:
        if given.suffix.lower() in (".yaml", ".yml", ".xml", ".txt"):
            raise NoData(f"{given} is not a JSON file")
        by_split[split_name(named)] = [named]
        asked = asked or [split_name(named)]
    elif not asked:
        asked = [name for name in by_split if name.lower() in USUAL_SPLITS]
        asked = sorted(asked, key=lambda name: USUAL_SPLITS.index(name.lower()))[:1] or _default(
            folders, found
        )
    if not by_split or not asked:
        looked = f"annotations/*.json, *.json and SPLIT/{PLAIN_NAMES[0]}"
        raise NoData(f"{folder} holds no COCO data: looked for {looked}")

    chosen = {}
    for split in choose_splits(folders.root, [_meaning(name, by_split) for name in asked], by_split, ()):
        files = by_split[split] if len(by_split[split]) == 1 else _detection_files(folders, by_split[split])
        if len(files) > 1:
            raise UsageError(
                f"{folders.root} has several files for {split}; set data.root to one of: {listed(files)}"
            )
        chosen[split] = (files or by_split[split])[0]
    families = set(map(_family, chosen.values()))
    siblings = {*chosen.values(), *(file for file in found if _family(file) in families)}
    return Files(folders, chosen, sorted(siblings, key=lambda file: (roles(file) != {"train"}, file)))


def split_name(file: str) -> str:
    """`train2017` for annotations/instances_train2017.json, and `train` for any file in train/."""
    top, slash, _ = file.partition("/")
    name = posixpath.basename(file)
    if slash and top.lower() != "annotations":
        return top
    return EVERYTHING if name.lower() in PLAIN_NAMES else re.sub(r"(?i)^instances_|\.json$", "", name)


def _everywhere(folders: Folders) -> Iterator[str]:
    yield from _json_files(folders, "")
    for name in folders.subfolders(""):
        if name.lower() == "annotations":
            yield from _json_files(folders, name)
        elif SPLIT_WORD.fullmatch(name):
            for folder in filter(None, (name, folders.find(name, "annotations"))):
                yield from _json_files(folders, folder)
        else:
            yield from (
                file for file in _json_files(folders, name) if posixpath.basename(file).lower() in PLAIN_NAMES
            )


def _json_files(folders: Folders, folder: str) -> list[str]:
    """Less those that go with one picture each, as LabelMe's do."""
    stems = folders.stems(folder, (".json",))
    sidecars = stems.keys() & folders.pictures(folder).keys() if len(stems) > MOST_SPLITS else ()
    return [join(folder, stem + stems[stem]) for stem in sorted(stems) if stem not in sidecars]


def _default(folders: Folders, files: list[str]) -> list[str]:
    """The only file's split, or the training split of the only data set."""
    if len(files) > 1:
        files = _detection_files(folders, files)
    training = [file for file in files if roles(file) == {"train"}]
    if len(training) == 1 and len(set(map(_family, files))) == 1:
        files = training
    names = sorted(set(map(split_name, files)))
    if len(names) > 1:
        several = f"{folders.root} has several annotation files: {listed(files)}"
        raise UsageError(f"{several}; set data.split to one of: {listed(names)}")
    return names


def _meaning(asked: str, splits: dict[str, list[str]]) -> str:
    """`val` may stand for lvis_v1_val or val2017, if that is the only one."""
    if asked.lower() in map(str.lower, splits):
        return asked
    word = re.compile(rf"(?i)(?<![a-z]){re.escape(asked)}(?![a-z])")
    having = [name for name in splits if asked and word.search(name)]
    having = [name for name in having if not OTHER_TASKS.search(name)] or having
    return having[0] if len(having) == 1 else asked


def _detection_files(folders: Folders, files: list[str]) -> list[str]:
    """A file that cannot be read stays among them: it may be the one that is meant."""
    files = [file for file in files if not OTHER_TASKS.search(posixpath.basename(file))] or files
    return [file for file in files if len(files) == 1 or not coco_json.is_other_json(folders.root / file)]


def _family(file: str) -> str:
    """What the files of one data set's splits have in common: all of the path but the split's word."""
    return SPLIT_WORD.sub("*", file.lower())
