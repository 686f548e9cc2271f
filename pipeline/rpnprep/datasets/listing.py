"""What the formats share in listing images: choosing splits, pairing files, and making ids unique."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from rpnprep.datasets.files import PICTURE_SUFFIXES, files_by_stem, join, read_lines, tails
from rpnprep.datasets.record import Entry
from rpnprep.errors import UsageError
from rpnprep.limits import MAX_LIST_BYTES
from rpnprep.problems import Action, Problem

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


class Pairing:
    """A folder with an annotation file for each image, and the folder of their pictures."""

    def __init__(self, root: Path, annotations: str, suffix: str, pictures: str, deep: bool = True) -> None:
        self.root = root
        self.annotation_folder = annotations
        self.picture_folder = pictures
        self.suffix = suffix
        self.annotations = files_by_stem(root, annotations, (suffix,), deep=deep)
        self._twins: set[str] = set()
        self.pictures = files_by_stem(root, pictures, PICTURE_SUFFIXES, deep=deep, twins=self._twins)

    @cached_property
    def _has_unpaired_pictures(self) -> bool:
        return not self.pictures.keys() <= self.annotations.keys()

    def picture(self, stem: str) -> str:
        return join(self.picture_folder, stem + self.pictures[stem])

    def entry(self, stem: str) -> Entry:
        suffix = self.annotations.get(stem)
        annotation = join(self.annotation_folder, stem + (suffix or self.suffix))
        if suffix is None:
            missing = Entry(stem, annotation, None)
            return with_problem(missing, "missing_annotation", "rejection", "the file does not exist")
        if stem in self.pictures:
            entry = Entry(stem, annotation, self.picture(stem))
            if stem in self._twins:
                detail = f"several pictures have this name; {entry.picture} is used"
                return with_problem(entry, "twin_pictures", "note", detail)
            return entry
        may_name_one = self.suffix == ".xml" and self._has_unpaired_pictures
        return Entry(stem, annotation, None, picture_folder=self.picture_folder if may_name_one else None)

    def entries(self, split_files: Iterable[str | None]) -> list[Entry]:
        """The images that these files list. None stands for every annotation file."""
        return [entry for split_file in split_files for entry in self._listed(split_file)]

    def _listed(self, split_file: str | None) -> list[Entry]:
        if split_file is None:
            return [self.entry(stem) for stem in self.annotations]
        counts = Counter(map(self._stem, read_lines(self.root / split_file, MAX_LIST_BYTES)))
        if counts and self.annotations.keys().isdisjoint(counts):
            example = self.entry(next(iter(counts))).annotation[:200]
            raise UsageError(
                f"{self.root / split_file}: none of its {len(counts):,} ids has an annotation file, "
                f"such as {example!r}; a split file holds one id a line"
            )
        return [once(self.entry(stem), count, split_file) for stem, count in counts.items()]

    def _stem(self, line: str) -> str:
        """The id on a line of a split file, which some tools write as the picture's name or path."""
        if line in self.annotations:
            return line
        is_file = line.lower().endswith((*PICTURE_SUFFIXES, self.suffix))
        stems = tails(line.rpartition(".")[0]) if is_file else [line.replace("\\", "/")]
        return next((stem for stem in stems if stem in self.annotations), line)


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
