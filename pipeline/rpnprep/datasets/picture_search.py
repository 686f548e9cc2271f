"""Find each image's picture, wherever it is under the root.

An annotation gives a path, often one of another machine. The folder whose path ends most like it is tried
first; among equals, the format's usual folders, and then those that are named like the split. A folder that
repeats a name which a better one has already given holds other pictures, such as another camera's.
"""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rpnprep.datasets.entries import with_problem
from rpnprep.datasets.folders import Folders, join, tails
from rpnprep.datasets.pictures import picture_suffixes
from rpnprep.datasets.splits import is_of_another_split, roles
from rpnprep.datasets.types import Entry
from rpnprep.errors import UsageError

PICTURE_FOLDERS = ("images", "JPEGImages", "data", "PNGImages", "imgs", "img")
# These hold a file for each picture, with its stem. They come last, and count only if they have a whole name.
DERIVED = re.compile(r"(?i)mask|segmentation|panoptic|semantic|depth|pixelmap|thumb")
TOO_COMMON = 64  # a name or an end of a path that more folders have tells nothing

IsForeign = Callable[[str, Collection[str]], bool]  # whether these stems in this folder are another split's


class Matches(NamedTuple):
    """By the image's place among those that were searched for."""

    pictures: dict[int, str]
    rivals: dict[int, tuple[str, str]]  # two equally likely pictures of an image, which then gets none

    def given_to(self, entry: Entry, place: int) -> Entry:
        if place in self.pictures:
            return Entry(entry.image_id, entry.annotation, self.pictures[place], *entry[3:])
        if place in self.rivals:
            detail = f"its picture may be {' or '.join(self.rivals[place])}; data.pictures names the folder"
            return with_problem(entry, "ambiguous_picture", "note", detail)
        return entry


class _Hints(NamedTuple):
    """What speaks for and against a folder, besides the written path."""

    usual: Sequence[str]
    near: str
    is_foreign: IsForeign
    written_folders: Collection[str]  # the last folder of each of the paths


def named_folder(root: Path, setting: str | None) -> str | None:
    """The folder that `data.pictures` names, as seen from the root."""
    if setting is None:
        return None
    for start in root, Path.cwd():
        if os.path.isdir(path := start / os.path.expanduser(setting)):
            relative = os.path.relpath(path, root)
            if relative.startswith(".."):  # the system takes `..` from where a link leads
                relative = os.path.relpath(path.resolve(), root.resolve())
            return "" if relative == "." else Path(relative).as_posix()
    raise UsageError(f"data.pictures: {setting!r} is not a folder, in {root} or in the current one")


def as_path(written: str) -> str:
    """The path in a URL, or in a path of any system."""
    written = written.strip().replace("\\", "/")
    if "://" in written or "?d=" in written:  # the second is how Label Studio names a local file
        return unquote(re.split("[?#]", written.replace("?d=", "/"))[0])
    return written


class PictureSearch:
    """It lists more than the usual folders only if those lack a picture."""

    def __init__(self, folders: Folders, top: str | None = None) -> None:
        """`top` is a folder that is the only place to look in."""
        self._folders = folders
        self.top = top
        self._folded = cache(lambda folder: {_fold(stem): stem for stem in folders.pictures(folder)})

    def find(
        self,
        paths: Sequence[Sequence[str]],
        usual: Sequence[str],
        near: str = "",
        is_foreign: IsForeign = lambda folder, stems: False,
    ) -> Matches:
        """The pictures of some images. One that an image matches better is not given to another.

        paths: for each image, what may name its picture, the likeliest first. Suffixes need not be right.
        usual: the folders in which the format keeps pictures, the likeliest first.
        near: the annotations' file or folder, whose name may be like that of their pictures' folder.
        """
        matches = Matches({}, {})
        for turn in range(max(map(len, paths), default=0)):
            by_prefix: dict[str, dict[int, str]] = defaultdict(dict)
            for place, own in enumerate(paths):
                if len(own) > turn and place not in matches.pictures:
                    prefix, _, name = own[turn].rpartition("/")
                    by_prefix[prefix][place] = name
            hints = _Hints(
                usual if self.top is None else [self.top],
                near,
                is_foreign,
                set(map(posixpath.basename, by_prefix)),
            )
            found: dict[int, str] = {}
            for prefix, names in by_prefix.items():
                self._search(prefix, names, hints, Matches(found, matches.rivals))
            taken = set(matches.pictures.values())
            found = _best_claims(found, paths, turn)
            matches.pictures.update(each for each in found.items() if each[1] not in taken)
        return matches

    @cached_property
    def count(self) -> int:
        """Of all the pictures that there are."""
        return sum(len(self._folders.pictures(folder)) for folder in self._with_pictures)

    def unmatched(self, entries: Iterable[Entry], wanted: str) -> str:
        """What to say if there are pictures and no entry has one. `wanted` is what one of them asks for."""
        if not wanted or any(entry.picture for entry in entries) or not self._with_pictures:
            return ""
        folder = self._with_pictures[0]
        example = join(folder, "".join(min(self._folders.pictures(folder).items())))
        none = f"none was matched to an image, such as {wanted:.200}"
        return f"there are pictures, such as {example}, but {none}; data.pictures names their folder"

    def _search(self, prefix: str, lacking: dict[int, str], hints: _Hints, into: Matches) -> None:
        """For the names that were written with one `prefix`."""

        def candidates() -> Iterator[list[str]]:
            """Sets of equally likely folders, the likeliest first."""
            for tail in (*tails(prefix), ""):
                for base in hints.usual:
                    if not tail or self._folders.has_folder(base, tail.partition("/")[0]):
                        yield [join(base, tail)]
                yield from self._ranked(prefix, tail, lacking, hints)

        given: set[str] = set()  # the stems that have been found
        for equals in candidates():
            claims: dict[int, str] = {}
            rivals: dict[int, tuple[str, str]] = {}
            for folder in equals:
                pictures = self._folders.pictures(folder)
                if pictures and pictures.keys().isdisjoint(given):
                    held = {place: join(folder, file) for place, file in self._held(folder, lacking)}
                    rivals.update(
                        (place, (claims[place], held[place])) for place in held.keys() & claims.keys()
                    )
                    claims |= held
            if claims:
                into.pictures.update(each for each in claims.items() if each[0] not in rivals)
                into.rivals.update(rivals)
                if len(claims) == len(lacking):
                    return
                lacking = {place: name for place, name in lacking.items() if place not in claims}
                given.update(_stem(each.rpartition("/")[2]) for each in claims.values())

    def _held(self, folder: str, names: dict[int, str]) -> Iterator[tuple[int, str]]:
        """The file for each name that has one here: of that name, or else converted or respelled since."""
        pictures = self._folders.pictures(folder)
        for place, name in names.items():
            stem = name if name in pictures else _stem(name)
            suffix = name[len(stem) :]
            if stem in pictures or (stem := self._folded(folder).get(_fold(stem), "")):
                has_it = self._folders.has(folder, stem, suffix) and suffix.lower() in picture_suffixes()
                yield place, stem + (suffix if has_it else pictures[stem])

    def _ranked(self, prefix: str, tail: str, names: dict[int, str], hints: _Hints) -> Iterator[list[str]]:
        """The folders that end in `tail` and have some of `names`, in sets of equally likely ones."""
        ranks = {}
        for folder, sought in self._holders(tail, names).items():
            held = dict(self._held(folder, sought))
            exact = sum(names[place] == file for place, file in held.items())
            if held and not self._is_ruled_out(folder, prefix, tail, held.values(), bool(exact), hints):
                ranks[folder] = (
                    not DERIVED.search(folder),
                    *_kinship(folder, join(hints.near, prefix)),
                    len(held),
                    exact,
                )
        for _, equals in groupby(sorted(ranks, key=ranks.__getitem__, reverse=True), ranks.__getitem__):
            yield list(equals)

    def _is_ruled_out(
        self, folder: str, prefix: str, tail: str, files: Iterable[str], has_a_whole_name: bool, hints: _Hints
    ) -> bool:
        last = posixpath.basename(folder)
        if (last in hints.written_folders and last not in prefix.split("/")) or is_of_another_split(
            last, prefix
        ):
            return bool(last)  # other images' paths name it
        if self.top is not None:
            folder = folder[len(self.top) :]
        unexplained = folder[: len(folder) - len(tail)]
        if DERIVED.search(unexplained) and not has_a_whole_name:
            return True
        return hints.is_foreign(unexplained, list(map(_stem, files)))

    def _holders(self, tail: str, names: dict[int, str]) -> dict[str, dict[int, str]]:
        """The folders that end in `tail`, each with those of `names` that it may hold."""
        if tail:
            ending = self._by_tail.get(tail.lower(), [])
            return dict.fromkeys(ending if len(ending) <= TOO_COMMON else (), names)
        held: dict[str, dict[int, str]] = defaultdict(dict)
        for place, name in names.items() if self._with_pictures else ():
            folders = self._by_stem.get(_fold(name)) or self._by_stem.get(_fold(_stem(name)), [])
            for folder in folders if len(folders) <= TOO_COMMON else ():
                held[folder][place] = name
        return held

    @cached_property
    def _with_pictures(self) -> list[str]:
        return list(filter(self._folders.pictures, self._folders.walk(self.top or "", only_readable=True)))

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        return _index((tail, folder) for folder in self._with_pictures for tail in tails(folder.lower()))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return _index((stem, folder) for folder in self._with_pictures for stem in self._folded(folder))


def _index(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for key, value in pairs:
        index[key].append(value)
    return index


def _kinship(folder: str, near: str) -> tuple[int, bool]:
    """How many words the two names share, and whether the folder has a usual name."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", name.lower())) | roles(name)

    shared = (words(folder) & words(near)) - {"annotations", "labels", "json"}
    return len(shared), posixpath.basename(folder).lower() in map(str.lower, PICTURE_FOLDERS)


def _best_claims(found: dict[int, str], paths: Sequence[Sequence[str]], turn: int) -> dict[int, str]:
    """Of several images whose paths lead to one picture, only those that end most like it keep it."""
    uses = Counter(found.values())
    if len(uses) == len(found):
        return found

    def likeness(path: str, picture: str) -> tuple[int, bool, bool]:
        folder, name = posixpath.split(path)
        other_folder, other_name = posixpath.split(picture)
        common = set(tails(folder.lower())) & set(tails(other_folder.lower()))
        return len(common), _stem(name) == _stem(other_name), name == other_name

    scores = {place: likeness(paths[place][turn], each) for place, each in found.items() if uses[each] > 1}
    best = {found[place]: scores[place] for place in sorted(scores, key=scores.__getitem__)}
    return {place: each for place, each in found.items() if scores.get(place) == best.get(each)}


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _fold(name: str) -> str:
    """Windows and macOS take names for equal that differ in letter case or Unicode composition."""
    return unicodedata.normalize("NFC", name).lower()
