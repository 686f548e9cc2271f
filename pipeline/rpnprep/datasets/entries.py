"""The list of a data set's images: each id once, each picture once, and what was noticed on the way."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from operator import attrgetter

from rpnprep.datasets.problems import Action, Problem
from rpnprep.datasets.splits import SPLIT_NAMES
from rpnprep.datasets.types import Entry
from rpnprep.errors import UsageError

NOT_LABELS = ("classes", "labels", "readme", "images", *SPLIT_NAMES)


def with_problem(entry: Entry, kind: str, action: Action, detail: str) -> Entry:
    problem = Problem(entry.image_id, entry.annotation, "images", kind, action, _as_text(detail))
    return entry._replace(problems=(*entry.problems, problem))


def note(kind: str, file: str, detail: str, image_id: str = "") -> Problem:
    """About the data set, or about a file that makes no image."""
    return Problem(_as_text(image_id), _as_text(file), "images", kind, "note", _as_text(detail))


def once(entry: Entry, count: int, where: str) -> Entry:
    """`entry`, with a repair if `where` lists it `count` > 1 times."""
    if count == 1:
        return entry
    return with_problem(entry, "duplicate_id", "repair", f"{where} lists it {count} times; it is kept once")


def twins_noted(entry: Entry, twins: Container[str]) -> Entry:
    """`twins` are the paths, less the suffix, that several pictures share."""
    if twins and entry.picture and entry.picture.rpartition(".")[0] in twins:
        detail = f"several pictures have this name; {entry.picture} is used"
        return with_problem(entry, "twin_pictures", "note", detail)
    return entry


def as_background(entry: Entry) -> Entry:
    """For a picture that has no label file."""
    detail = "there is no label file: background only"
    return with_problem(entry._replace(payload=b""), "no_label_file", "note", detail)


def without_picture(image_id: str, annotation: str) -> list[Problem]:
    """For a label file of a format that takes the size from the picture. Other text files need no note."""
    if image_id.rpartition("/")[2].partition(".")[0].lower() in NOT_LABELS:
        return []
    return [note("no_picture", annotation, "it has no picture, and is left out", image_id)]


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
                entry = _renamed(entry, f"{name}/{image_id}")
                if entry.image_id in uses:
                    raise UsageError(f"two different images would both have the id {entry.image_id!r}")
                entry = with_problem(entry, "renamed_id", "note", f"another image also has the id {image_id}")
            is_plain = entry.annotation.isascii() and (entry.picture or "").isascii()
            merged.append(entry if is_plain else _storable(entry))
    return sorted(merged, key=attrgetter("image_id"))


def unshared(entries: list[Entry]) -> list[Entry]:
    """A picture that several images would have is none of theirs, since nothing says whose it is."""
    uses = Counter(filter(None, map(attrgetter("picture"), entries)))
    if len(uses) == uses.total():
        return entries

    def alone(entry: Entry) -> Entry:
        if entry.picture is None or uses[entry.picture] == 1:
            return entry
        detail = f"{uses[entry.picture]} images would have the picture {entry.picture}, so none gets it"
        return with_problem(entry._replace(picture=None), "ambiguous_picture", "note", detail)

    return list(map(alone, entries))


def with_notes(entries: list[Entry], notes: Iterable[Problem]) -> list[Entry]:
    """Each note rides with the entry next to it in id order, so that one shard stores it."""
    by_place = defaultdict(list)
    for each in sorted(set(notes)):
        place = bisect_left(entries, each.image_id, key=attrgetter("image_id"))
        by_place[min(place, len(entries) - 1)].append(each)
    entries = list(entries)
    for place, riding in by_place.items():
        entries[place] = entries[place]._replace(problems=(*entries[place].problems, *riding))
    return entries


def _renamed(entry: Entry, image_id: str) -> Entry:
    problems = tuple(each._replace(image_id=image_id) for each in entry.problems)
    return entry._replace(image_id=image_id, problems=problems)


def _storable(entry: Entry) -> Entry:
    """`entry`, or its rejection if a file's name has bytes that no table can hold as text."""
    names = entry.annotation + (entry.picture or "")
    if _as_text(names) == names:
        return entry
    rejected = Entry(_as_text(entry.image_id), _as_text(entry.annotation), None)
    return with_problem(rejected, "bad_file_name", "rejection", "it is not UTF-8")


def _as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
