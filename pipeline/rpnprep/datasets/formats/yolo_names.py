"""What a YOLO data set says about itself: a data.yaml, or only a file of class names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rpnprep.datasets.filesystem import read_bytes, read_lines
from rpnprep.datasets.folders import Folders, join
from rpnprep.datasets.splits import SPLIT_NAMES
from rpnprep.datasets.types import NoData
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.limits import MAX_NAMES_BYTES

YAML_SUFFIXES = (".yaml", ".yml")
USUAL_YAMLS = ("data.yaml", "data.yml", "dataset.yaml")
NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


class Description(NamedTuple):
    source: str  # of the names
    names: dict[int, str]  # by the number that starts a label's row
    splits: dict[str, list[str]]  # folders of pictures or files that list them, as written
    path: str = ""  # what the splits are relative to, as written
    keypoints: bool = False  # whether rows go on after the box
    class_count: int = 0  # if it is stated


class _TextLoader(yaml.BaseLoader):  # type: ignore[misc]
    """Builds only text, lists and mappings: classes called `no` or `0028` stay that, and nothing is run."""

    def refuse(self, suffix: str, node: yaml.Node) -> None:
        raise yaml.MarkedYAMLError(
            problem=f"the tag {node.tag:.80} is never run", problem_mark=node.start_mark
        )


_TextLoader.add_multi_constructor("tag:yaml.org,2002:python/", _TextLoader.refuse)


def describe(given: Path, classes: Sequence[str] | None) -> Description:
    """`given` is the data set's folder, or the describing file itself. `classes` are the job's."""
    folders = Folders(given.parent if given.is_file() else given)
    if given.is_file() and given.suffix.lower() not in YAML_SUFFIXES:
        if given.suffix.lower() in (".json", ".xml"):
            raise NoData(f"{given} is neither a YAML file nor a list of class names")
        return _from_names_file(folders, [given.name])
    file = given.name if given.is_file() else _find_yaml(folders)
    described = _from_yaml(folders.root, file) if file else Description("", {}, {})
    if described.names:
        return described
    if files := _find_names_files(folders):
        listed = _from_names_file(folders, files)
        return described._replace(source=listed.source, names=listed.names)
    if classes:
        return described._replace(source="data.classes", names=dict(enumerate(classes)))
    if described.class_count:
        return described._replace(names={number: str(number) for number in range(described.class_count)})
    looked = ", ".join(("data.yaml", "*.yaml", "*.names", *NAME_FILES))
    found = f"{folders.root / file} names no classes" if file else f"{given} holds no YOLO class names"
    raise NoData(f"{found}: looked for {looked}; data.classes may list them by number")


def _find_yaml(folders: Folders) -> str | None:
    """Others, such as a training run's settings, may lie beside the one that describes the data."""
    files = sorted("".join(each) for suffix in YAML_SUFFIXES for each in folders.stems("", (suffix,)).items())
    usual = [file for file in files if file.lower() in USUAL_YAMLS]
    describing = usual or [
        file for file in files if _keys(folders.root / file).keys() & {"names", "nc", "train"}
    ]
    if any(_keys(folders.root / file) != _keys(folders.root / describing[0]) for file in describing[1:]):
        raise UsageError(
            f"{folders.root} has several YAML files; set data.root to one of: {', '.join(describing)}"
        )
    return describing[0] if describing else None


def _find_names_files(folders: Folders) -> list[str]:
    """Those that are nearest to the root."""
    near = ["", *folders.subfolders("")]
    for level in (
        [""],
        near[1:],
        [join(folder, inner) for folder in near[1:] for inner in ("labels", "train")],
    ):
        files = [
            join(folder, stem + suffix)
            for folder in level
            for ending in (".names", ".txt", ".labels")
            for stem, suffix in folders.stems(folder, (ending,)).items()
            if ending == ".names" or (stem + suffix).lower() in NAME_FILES
        ]
        if files:
            return sorted(files)
    return []


def _from_names_file(folders: Folders, files: list[str]) -> Description:
    """A class's number is its line."""
    lists = {
        file: tuple("\n".join(read_lines(folders.root / file, MAX_NAMES_BYTES)).rstrip().split("\n"))
        for file in files
    }
    if len(set(lists.values())) > 1:
        raise UsageError(
            f"{folders.root} has different lists of class names; keep one of: {', '.join(files)}"
        )
    names = lists[files[0]]
    if not any(names):
        raise UsageError(f"{folders.root / files[0]} names no classes")
    if "" in names:
        line = f"{folders.root / files[0]}: line {names.index('') + 1}"
        raise UsageError(
            f"{line} is blank, which leaves the later classes' numbers in doubt; remove or fill it"
        )
    return Description(files[0], dict(enumerate(names)), {})


def _keys(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(read_bytes(path, MAX_NAMES_BYTES), _TextLoader)
    except (yaml.YAMLError, Rejection, ValueError, OverflowError) as error:
        raise UsageError(f"{path}: not readable as YAML: {' '.join(str(error).split()):.300}") from None
    except RecursionError:
        raise UsageError(f"{path}: the YAML is nested too deeply") from None
    return (
        {key.strip().lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    )


def _from_yaml(root: Path, file: str) -> Description:
    path = root / file
    keys = _keys(path)
    names = keys["names"] if _is_set(keys.get("names")) else {}
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(key.isdecimal() and len(key) < 10 for key in names):
        raise UsageError(f"{path}: `names` must be a list of class names, or map numbers to them")
    numbered = dict(sorted(zip(map(int, names), _texts(path, "names", list(names.values())), strict=True)))
    splits = {key: _texts(path, key, keys[key]) for key in SPLIT_NAMES if _is_set(keys.get(key))}
    base = _texts(path, "path", keys["path"])[0] if _is_set(keys.get("path")) else ""
    count = keys.get("nc")
    is_count = isinstance(count, str) and count.isdecimal() and len(count) < 6
    return Description(file, numbered, splits, base, "kpt_shape" in keys, int(keys["nc"]) if is_count else 0)


def _is_set(value: Any) -> bool:
    return bool(value) and value not in ("null", "~", "None")


def _texts(path: Path, key: str, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    for text in values:
        if not isinstance(text, str) or not text.strip():
            raise UsageError(f"{path}: `{key}` holds something that is blank or is not text")
        if any(ord(letter) == 0 or 0xD800 <= ord(letter) <= 0xDFFF for letter in text):
            raise UsageError(f"{path}: `{key}` holds an escape that is no character")
    return [text.strip() for text in values]
