"""Which JSON files are a COCO data set's splits, and which of them belong together."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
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
    passed_over: list[str]  # other training files, where the job named none


def find_files(given: Path, asked: Sequence[str]) -> Files:
    """`given` is the data set's folder, its `annotations` folder, or one of its JSON files."""
    if given.is_file() and given.suffix.lower() in (".yaml", ".yml", ".xml", ".txt"):
        raise NoData(f"{given} is not a JSON file")
    folder = given.parent if given.is_file() else given
    inner = folder.name if folder.name.lower() == "annotations" else ""
    folders = Folders(folder.parent if inner else folder)
    named = join(inner, given.name) if given.is_file() else None
    found = _json_files(folders, inner) if named else _candidates(folders, inner)
    by_split = defaultdict(list)
    for file in found:
        by_split[split_name(file)].append(file)
    if named:
        by_split[split_name(named)] = [named]
    wanted = asked or ([split_name(named)] if named else _default(folders, found))
    if not (by_split and wanted):
        looked = f"annotations/*.json, *.json and SPLIT/{PLAIN_NAMES[0]}"
        raise NoData(f"{folder} holds no COCO data: looked for {looked}")

    chosen = {}
    for split in choose_splits(folders.root, [_meaning(name, by_split) for name in wanted], by_split, ()):
        files = _detection_files(folders, by_split[split]) or by_split[split]
        if len(files) > 1:
            several = f"{folders.root} has several files for {split}"
            raise UsageError(f"{several}; set data.root to one of: {listed(files)}")
        chosen[split] = files[0]
    families = set(map(_family, chosen.values()))
    siblings = {*chosen.values(), *(file for file in found if _family(file) in families)}
    rivals = (
        []
        if asked or named
        else [file for file in found if file not in siblings and roles(file) == {"train"}]
    )
    return Files(
        folders,
        chosen,
        sorted(siblings, key=lambda file: (roles(file) != {"train"}, file)),
        [file for file in rivals if not OTHER_TASKS.search(file)],
    )


def split_name(file: str) -> str:
    """`train2017` for annotations/instances_train2017.json, and `train` for any file in train/."""
    *above, name = file.split("/")
    above = [folder for folder in above if folder.lower() != "annotations"]
    if split := next(filter(SPLIT_WORD.fullmatch, above), None):
        return split
    if name.lower() in PLAIN_NAMES:
        return above[-1] if above else EVERYTHING
    return re.sub(r"(?i)^instances_|\.json$", "", name)


def _candidates(folders: Folders, inner: str) -> list[str]:
    """The files in the usual places; or else any whose path names a split, such as labels/train.json."""
    usual = _json_files(folders, inner)
    for name in () if inner else folders.subfolders(""):
        if name.lower() == "annotations" or SPLIT_WORD.fullmatch(name):
            places = filter(None, (name, folders.find(name, "annotations")))
            usual += [file for place in places for file in _json_files(folders, place)]
        else:
            usual += filter(_is_plain, _json_files(folders, name))
    if any(
        roles(file) or _is_plain(file) or not coco_json.is_other_json(folders.root / file) for file in usual
    ):
        return usual
    every = (
        file for folder in folders.walk(inner, only_readable=True) for file in _json_files(folders, folder)
    )
    return [file for file in every if roles(file) or _is_plain(file)] or usual


def _is_plain(file: str) -> bool:
    return posixpath.basename(file).lower() in PLAIN_NAMES


def _json_files(folders: Folders, folder: str) -> list[str]:
    """Less those that go with one picture each, as LabelMe's do."""
    stems = folders.stems(folder, (".json",))
    sidecars = stems.keys() & folders.pictures(folder).keys() if len(stems) > MOST_SPLITS else ()
    return [join(folder, stem + stems[stem]) for stem in sorted(stems) if stem not in sidecars]


def _default(folders: Folders, files: list[str]) -> list[str]:
    """The usual training split; or else the only file's split, or the training split of the only data set."""
    names = sorted(set(map(split_name, files)))
    if usual := [name for wanted in USUAL_SPLITS for name in names if name.lower() == wanted]:
        return usual[:1]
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
    """`val` may stand for lvis_v1_val, val2017 or valid, if that is the only one."""
    if asked.lower() in map(str.lower, splits):
        return asked
    having = [name for name in splits if roles(name) == {asked.lower()} or asked in SPLIT_WORD.findall(name)]
    having = [name for name in having if not OTHER_TASKS.search(name)] or having
    return having[0] if len(having) == 1 else asked


def _detection_files(folders: Folders, files: list[str]) -> list[str]:
    """A file that cannot be read stays among them: it may be the one that is meant."""
    files = [file for file in files if not OTHER_TASKS.search(posixpath.basename(file))] or files
    return [file for file in files if len(files) == 1 or not coco_json.is_other_json(folders.root / file)]


def _family(file: str) -> str:
    """What the files of one data set's splits have in common: all of the path but the split's word."""
    return SPLIT_WORD.sub("*", file.lower())
