"""Splits: their names, which are chosen, and the files that list their images."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from rpnprep.datasets.filesystem import read_lines
from rpnprep.errors import UsageError
from rpnprep.support.limits import MAX_LIST_BYTES
from rpnprep.support.wording import listed

EVERYTHING = "all"  # the split of a folder that has no split files
SPLIT_NAMES = ("train", "val", "valid", "validation", "trainval", "test")
# A split's word within a longer name, such as `train2017` in instances_train2017, or `minival`.
SPLIT_WORD = re.compile(
    r"(?i)(?<![a-z])(?:(?:mini|minus|train(?:ing)?|e?val(?:id(?:ation)?)?|test(?:ing)?|dev)+\d*k?|fold\d+)(?![a-z])"
)


def roles(name: str) -> set[str]:
    """Which of train, val and test a file's or folder's name speaks of."""
    return set(re.findall("train|val|test", " ".join(SPLIT_WORD.findall(name.lower()))))


def is_of_another_split(folder: str, own: str) -> bool:
    """Whether the names say that `folder` does not belong with the file or folder `own`."""
    theirs, ours = roles(folder), roles(own)
    return bool(theirs and ours and theirs.isdisjoint(ours))


def training_splits(names: Collection[str]) -> list[str]:
    """Those named for training, such as `train_2019`, if others are named for validation or testing."""
    training = [name for name in names if roles(name) == {"train"}]
    return training if any(roles(name) - {"train"} for name in names) else []


def choose_splits(
    root: Path, asked: Sequence[str], existing: Collection[str], usual: Sequence[str]
) -> tuple[str, ...]:
    """`asked`, spelled as in `existing`; by default the first of `usual` that exists, or the only split."""
    spelled = {name.lower(): name for name in existing}
    names = sorted(existing, key=lambda name: (len(name), name))
    if not asked:
        asked = [name for name in usual if name in spelled][:1] or names
        if len(asked) != 1:
            raise UsageError(f"{root} has no {usual[0]} split; set data.split to one of: {listed(names)}")
    for name in asked:
        if name.lower() not in spelled:
            raise UsageError(f"{root} has no split {name!r}; it has: {listed(names)}")
    return tuple(sorted({name if name in existing else spelled[name.lower()] for name in asked}))


def split_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    return list(filter(None, read_lines(path, MAX_LIST_BYTES)))


def without_comment(line: str) -> str:
    """Call this only for a line that names nothing as it stands, since a file's name may hold a `#`."""
    return re.split(r"^#|\s#", line)[0].strip()
