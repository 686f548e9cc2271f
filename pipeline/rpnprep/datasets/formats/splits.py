"""What the formats share in listing images: choosing splits, and making ids unique."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path

from rpnprep.datasets.problems import Action, Problem
from rpnprep.datasets.types import Entry
from rpnprep.errors import UsageError

EVERYTHING = "all"  # the split of a folder that has no split files
SPLIT_NAMES = ("train", "val", "valid", "validation", "trainval", "test")


def choose_splits(
    root: Path, asked: Sequence[str], existing: Collection[str], usual: Sequence[str]
) -> tuple[str, ...]:
    """`asked`, spelled as in `existing`; by default the first of `usual` that exists, or the only split."""
    spelled = {name.lower(): name for name in existing}
    names = sorted(existing, key=lambda name: (len(name), name))
    choices = ", ".join(names[:24]) + (f" and {len(names) - 24} more" if len(names) > 24 else "")
    if not asked:
        asked = [name for name in usual if name in spelled][:1] or names
        if len(asked) != 1:
            raise UsageError(f"{root} has no {usual[0]} split; set data.split to one of: {choices}")
    for name in asked:
        if name.lower() not in spelled:
            raise UsageError(f"{root} has no split {name!r}; it has: {choices}")
    return tuple(sorted({name if name in existing else spelled[name.lower()] for name in asked}))


def with_problem(entry: Entry, kind: str, action: Action, detail: str) -> Entry:
    problem = Problem(entry.image_id, entry.annotation, "images", kind, action, detail)
    return entry._replace(problems=(*entry.problems, problem))


def once(entry: Entry, count: int, where: str) -> Entry:
    """`entry`, with a repair if `where` lists it `count` > 1 times."""
    if count == 1:
        return entry
    return with_problem(entry, "duplicate_id", "repair", f"{where} lists it {count} times; it is kept once")


def merge(groups: Mapping[str, Iterable[Entry]]) -> list[Entry]:
    """The entries of all groups, sorted by id.

    Splits may overlap, so an id counts once in its group. Groups are different places, such as two years
    of VOC, so an id that several of them use becomes `group/id` in each.
    """
    unique = {name: {entry.image_id: entry for entry in group} for name, group in groups.items()}
    uses = Counter(key for group in unique.values() for key in group) if len(unique) > 1 else {}
    merged = []
    for name, group in unique.items():
        for image_id, entry in group.items():
            if uses and uses[image_id] > 1:
                entry = entry._replace(image_id=f"{name}/{image_id}")
                if entry.image_id in uses:
                    raise UsageError(f"two different images would both have the id {entry.image_id!r}")
                entry = with_problem(entry, "renamed_id", "note", f"another image also has the id {image_id}")
            merged.append(entry if entry.image_id.isascii() else _storable(entry))
    return sorted(merged, key=attrgetter("image_id"))


def _storable(entry: Entry) -> Entry:
    """`entry`, or its rejection if the file's name has bytes that no table can hold as text."""
    image_id, annotation = (text.encode(errors="backslashreplace").decode() for text in entry[:2])
    if annotation == entry.annotation:
        return entry
    return with_problem(Entry(image_id, annotation, None), "bad_file_name", "rejection", "it is not UTF-8")
