"""The folders of a data set, each listed at most once. Paths are strings with `/`, relative to its root."""

import heapq
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.datasets.pictures import picture_suffixes

MAX_TAIL = 32  # folders of a written path that are looked at


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def below(path: str, folder: str) -> str:
    """`path` as seen from `folder`, which holds it."""
    return path[len(folder) + 1 :] if folder else path


def is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


def tails(written: str) -> list[str]:
    """`a/b/c`, `b/c`, `c`: what a path written on another machine may mean here. None leads upwards."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(max(0, len(parts) - MAX_TAIL), len(parts))]


class _Listing(NamedTuple):
    stems: dict[str, set[str]]  # by suffix, as it is spelled
    folders: dict[str, bool]  # by name, sorted: whether it is a link
    spelled: dict[str, str]  # the first of `folders` for each name in lower case


class Folders:
    """Hidden files are skipped, macOS's `._name` companions among them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, _Listing] = {}
        self._stems: dict[tuple[str, Sequence[str]], dict[str, str]] = {}
        # With these, a name is taken for a file's, which spares a system call for each link.
        self._file_suffixes = {*picture_suffixes(), ".xml", ".txt", ".json", ".npz"}

    def subfolders(self, folder: str) -> list[str]:
        """The names of those that can be read, less links that lead upwards."""
        path = self.root / folder
        return [
            name
            for name, is_link in self._list(folder).folders.items()
            if os.access(path / name, os.R_OK)
            and not (is_link and path.resolve().is_relative_to((path / name).resolve()))
        ]

    def find(self, folder: str, *candidates: str) -> str | None:
        """The path of the first of `candidates` that is a folder in `folder`, in any letter case."""
        for candidate in candidates:
            found = folder
            for part in filter(None, candidate.split("/")):
                if not os.path.isdir(self.root / found / part):
                    part = self._list(found).spelled.get(part.lower(), part)
                found = join(found, part)
            if os.path.isdir(self.root / found):
                return found
        return None

    def stems(self, folder: str, suffixes: Sequence[str]) -> dict[str, str]:
        """The files with one of `suffixes` in any letter case, as {stem: suffix}. An earlier suffix wins."""
        if (folder, suffixes) not in self._stems:
            listed = self._list(folder).stems
            ranked = sorted(
                (suffixes.index(each.lower()), each) for each in listed if each.lower() in suffixes
            )
            found = self._stems[folder, suffixes] = {}
            for _, suffix in reversed(ranked):
                found.update(dict.fromkeys(listed[suffix], suffix))
        return self._stems[folder, suffixes]

    def deep_stems(self, folder: str, suffixes: Sequence[str]) -> dict[str, str]:
        """`stems` of the folders in it too, whose stems are such as `day/0001`."""
        found = dict(self.stems(folder, suffixes))
        for inner in list(self.walk(folder))[1:]:
            prefix = below(inner, folder)
            found.update((f"{prefix}/{stem}", suffix) for stem, suffix in self.stems(inner, suffixes).items())
        return found

    def pictures(self, folder: str) -> dict[str, str]:
        return self.stems(folder, picture_suffixes())

    def has_pictures(self, top: str) -> bool:
        """In it, or below it."""
        return any(map(self.pictures, self.walk(top, only_readable=True)))

    def has(self, folder: str, stem: str, suffix: str) -> bool:
        return stem in self._list(folder).stems.get(suffix, ())

    def has_folder(self, folder: str, name: str) -> bool:
        return name in self._list(folder).folders

    def twins(self, folders: Iterable[str]) -> set[str]:
        """The paths, less the suffix, that several pictures share in these folders."""
        found: set[str] = set()
        for folder in folders:
            best = self.pictures(folder)
            listed = [
                each for each in self._list(folder).stems.items() if each[0].lower() in picture_suffixes()
            ]
            for suffix, stems in listed if len(listed) > 1 else ():
                found.update(join(folder, stem) for stem in stems if best[stem] != suffix)
        return found

    def walk(self, top: str, *, only_readable: bool = False) -> Iterator[str]:
        """`top`, and every folder below it. Links are followed, but never upwards and to no folder twice."""
        visited = set(Path(os.path.realpath(self.root / top)).parents)
        pending = [(False, top)]  # a heap, so that a folder's own name wins over a link's on every machine
        while pending:
            linked, folder = heapq.heappop(pending)
            path = Path(os.path.realpath(self.root / folder))
            if path in visited or (only_readable and not os.access(path, os.R_OK | os.X_OK)):
                continue
            visited.add(path)
            yield folder
            for name, is_link in self._list(folder).folders.items():
                heapq.heappush(pending, (linked or is_link, join(folder, name)))

    def _list(self, folder: str) -> _Listing:
        """What is not a folder is empty."""
        if folder in self._listings:
            return self._listings[folder]
        stems = defaultdict(set)
        folders = {}
        if os.path.isdir(self.root / folder):
            with os.scandir(self.root / folder) as items:
                for item in items:
                    name = item.name
                    if name[0] == "." or name == "__MACOSX":
                        continue
                    dot = name.rfind(".") if "." in name else len(name)
                    if name[dot:].lower() not in self._file_suffixes and os.path.isdir(item):
                        folders[name] = item.is_symlink()
                    else:
                        stems[name[dot:]].add(name[:dot])
        folders = dict(sorted(folders.items()))
        spelled = {name.lower(): name for name in reversed(folders)}
        listing = self._listings[folder] = _Listing(stems, folders, spelled)
        return listing
