"""What a YOLO data set says about itself: a data.yaml, or only a file of class names."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rpnprep.datasets.filesystem import children, read_bytes, read_lines, subfolders
from rpnprep.datasets.formats.splits import SPLIT_NAMES
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.limits import MAX_NAMES_BYTES

YAML_SUFFIXES = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


class Description(NamedTuple):
    names: dict[int, str]  # by the number that starts a label's row
    splits: dict[str, list[str]]  # folders of pictures or files that list them, as written
    path: str = ""  # what the splits are relative to, as written
    keypoints: bool = False  # whether rows go on after the box


class _TextLoader(yaml.BaseLoader):  # type: ignore[misc]
    """Builds only text, lists and mappings: classes called `no` or `0028` stay that, and nothing is run."""

    def refuse(self, suffix: str, node: yaml.Node) -> None:
        raise yaml.MarkedYAMLError(
            problem=f"the tag {node.tag:.80} is never run", problem_mark=node.start_mark
        )


_TextLoader.add_multi_constructor("tag:yaml.org,2002:python/", _TextLoader.refuse)


def describe(root: Path) -> Description:
    """`root` is the data set's folder, or the describing file itself."""
    path = root if root.is_file() else _find(root)
    if path.suffix.lower() in YAML_SUFFIXES:
        description = _from_yaml(path)
    else:
        description = Description(dict(enumerate(read_lines(path, MAX_NAMES_BYTES))), {})
    if not description.names:
        raise UsageError(f"{path} names no classes")
    return description


def _find(root: Path) -> Path:
    files = children(root)
    for usual in ("data.yaml", "data.yml", "dataset.yaml"):
        if usual in files:
            return root / files[usual]
    yamls = [name for key, name in files.items() if key.endswith(YAML_SUFFIXES)]
    if len(yamls) == 1:
        return root / yamls[0]
    folders = [root, *(root / name for name in subfolders(root).values())]
    for folder in [*folders, *(folder / inner for folder in folders for inner in ("labels", "train"))]:
        for key, name in children(folder).items():
            if key in NAME_FILES or key.endswith(".names"):
                return folder / name
    if yamls:
        raise UsageError(f"{root} has several YAML files; set data.root to one of: {', '.join(yamls)}")
    looked = ", ".join(("data.yaml", "*.yaml", "*.names", *NAME_FILES))
    raise UsageError(f"{root} holds no YOLO class names: looked for {looked} in it and in its folders")


def _from_yaml(path: Path) -> Description:
    try:
        document = yaml.load(read_bytes(path, MAX_NAMES_BYTES), _TextLoader)
    except (yaml.YAMLError, Rejection, ValueError, OverflowError) as error:
        raise UsageError(f"{path}: not readable as YAML: {' '.join(str(error).split()):.300}") from None
    except RecursionError:
        raise UsageError(f"{path}: the YAML is nested too deeply") from None
    keys = (
        {key.strip().lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    )
    names = keys.get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(key.isdecimal() and len(key) < 10 for key in names):
        raise UsageError(f"{path}: `names` must be a list of class names, or map numbers to them")
    numbered = dict(sorted(zip(map(int, names), _texts(path, "names", list(names.values())), strict=True)))
    splits = {key: _texts(path, key, keys[key]) for key in SPLIT_NAMES if _is_set(keys.get(key))}
    base = _texts(path, "path", keys["path"])[0] if _is_set(keys.get("path")) else ""
    return Description(numbered, splits, base, "kpt_shape" in keys)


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
