"""Make images of a folder's annotation files: give them their pictures, and follow the split files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from rpnprep.datasets.entries import (
    as_background,
    merge,
    note,
    once,
    twins_noted,
    with_problem,
    without_picture,
)
from rpnprep.datasets.folders import is_within, join, tails
from rpnprep.datasets.formats.layout import Found, Layout, Part, Source
from rpnprep.datasets.picture_search import Matches, PictureSearch, as_path, named_folder
from rpnprep.datasets.pictures import picture_suffixes, without_suffix
from rpnprep.datasets.scan import Contents, scan_files
from rpnprep.datasets.splits import is_of_another_split, split_lines, without_comment
from rpnprep.datasets.types import Classes, Entry, Listing
from rpnprep.errors import UsageError
from rpnprep.support.memo import Memo
from rpnprep.support.wording import counted

# A line of VOC's files for one class: -1 if the image lacks it, and 0 if it has only difficult ones.
MARKED = re.compile(r"(.*\S)\s+(-1|0|1)")


def list_images(layout: Layout, found: Found, picture_folder: str | None, memo: Memo) -> Listing:
    """Without their classes."""
    search = PictureSearch(found.folders, named_folder(found.folders.root, picture_folder))
    pairings: dict[str, _Pairing] = {}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for source in found.sources:
        folder = source.part.folder
        if folder not in pairings:
            pairings[folder] = _Pairing(layout, found, source.part, search, memo)
        groups[folder] += pairings[folder].entries(source)
    entries = merge(groups)
    notes = [each for pairing in pairings.values() for each in pairing.notes]
    example = entries[0].annotation if entries else notes[0].file if notes else ""
    listed = [file for pairing in pairings.values() for file in pairing.listed]
    return Listing(entries, Classes((), ""), notes, search.unmatched(entries, example), listed)


class _Pairing:
    """One part's annotation files, by their ids, and the picture of each."""

    def __init__(self, layout: Layout, found: Found, part: Part, search: PictureSearch, memo: Memo) -> None:
        self._layout = layout
        self._found = found
        self._part = part
        self._search = search
        folders = found.folders
        self._usual = [each for name in layout.pictures if (each := folders.find(part.folder, name))]
        self._suffixes = folders.deep_stems(part.annotations, (layout.suffix,))
        self._names = [stem + suffix for stem, suffix in self._suffixes.items()]
        self._places = {stem: place for place, stem in enumerate(self._suffixes)}
        paths: list[tuple[str, ...]] = [(name,) for name in self._names]
        self._matches = self._find(paths)
        matched = len(self._matches.pictures)
        if matched < len(paths) and matched < search.count and self._add_named(paths, memo):
            self._matches = self._find(paths)
        self._twins = folders.twins({path.rpartition("/")[0] for path in self._matches.pictures.values()})
        self.notes = [
            note("other_annotations", other, f"{part.annotations} is read instead; data.root may name either")
            for other in part.passed_over
        ]
        self.listed: list[str] = []  # see `Listing`

    def entries(self, source: Source) -> Iterator[Entry]:
        if source.split_file:
            stems = self._ids_in(source.split_file)
        else:
            stems = [stem for stem in self._suffixes if is_within(stem, source.subfolder)]
            yield from self._unlabelled(source.subfolder)
        files = {stem: self._file(stem) for stem in stems}
        if source.split_file:
            self.listed += map(files.__getitem__, stems)
        for stem, count in Counter(stems).items():
            entry = Entry(stem, files[stem], None)
            if stem not in self._places:
                entry = with_problem(entry, "missing_annotation", "rejection", "the file does not exist")
            else:
                entry = twins_noted(self._matches.given_to(entry, self._places[stem]), self._twins)
                if not (entry.picture or entry.problems or self._layout.states_size):
                    self.notes += without_picture(stem, entry.annotation)
                    continue
            yield once(entry, count, source.split_file or "")

    def _file(self, stem: str) -> str:
        return join(self._part.annotations, stem + self._suffixes.get(stem, self._layout.suffix))

    def _find(self, paths: list[tuple[str, ...]]) -> Matches:
        part = self._part

        def is_foreign(folder: str, stems: Collection[str]) -> bool:
            holder = folder
            while holder and holder not in self._found.parts:
                holder = posixpath.dirname(holder)
            return holder not in ("", part.folder) or is_of_another_split(folder, part.annotations)

        return self._search.find(
            paths, [*self._usual, part.annotations, part.folder], part.annotations, is_foreign
        )

    def _add_named(self, paths: list[tuple[str, ...]], memo: Memo) -> bool:
        """Where a file's own stem found no picture, add the paths that it gives. True if any does."""

        def read(files: Contents) -> dict[str, list[str]]:
            return {file: named for file, content in files if (named := self._layout.named_pictures(content))}

        lacking = {
            self._file(stem): stem for stem, at in self._places.items() if at not in self._matches.pictures
        }
        doubled = [stem for stem in lacking.values() if without_suffix(stem) != stem]  # as in a.jpg.xml
        for stem in doubled:
            paths[self._places[stem]] += (stem,)
        groups = scan_files(memo, f"pictures {self._part.folder}", self._found.folders.root, lacking, read)
        for file, named in (each for group in groups for each in group.items()):
            stem = lacking[file]
            folder = posixpath.dirname(stem)
            for path in map(as_path, named):
                # A copied file keeps the picture's name of its source, and that picture is not this image.
                other = join(folder, without_suffix(posixpath.basename(path)))
                if other == stem or other not in self._places:
                    paths[self._places[stem]] += (path if "/" in path else join(folder, path),)
        return any([doubled, *groups])

    def _unlabelled(self, subfolder: str) -> Iterator[Entry]:
        """A picture is an image where annotations give no size. Elsewhere it may just not be labelled yet."""
        spare = sorted(each for each in self._spare.items() if is_within(each[0], subfolder))
        if not self._layout.states_size:
            yield from (as_background(Entry(stem, self._file(stem), picture)) for stem, picture in spare)
        elif spare:
            detail = f"it has no annotation file, and is left out; {counted(len(spare), 'picture')} in all"
            self.notes.append(note("unlabelled_pictures", spare[0][1], detail))

    @cached_property
    def _spare(self) -> dict[str, str]:
        """By stem, the pictures in the part's own picture folder that no annotation has."""
        part, top = self._part, self._search.top
        if top is not None and len(self._found.parts) > 1:
            return {}
        beside = part.annotations if self._names else part.folder
        folder = top if top is not None else next(iter(self._usual), beside)
        pictures = self._found.folders.deep_stems(folder, picture_suffixes())
        spare = {stem: join(folder, stem + pictures[stem]) for stem in pictures.keys() - self._places.keys()}
        if not spare:
            return {}
        taken = set(self._matches.pictures.values())
        doubted = {_bare(self._names[place]) for place in self._matches.rivals}
        return {
            stem: path for stem, path in spare.items() if path not in taken and _bare(path) not in doubted
        }

    def _ids_in(self, split_file: str) -> list[str]:
        path = self._found.folders.root / split_file
        ids = list(filter(None, map(self._id_on, split_lines(path))))
        if ids and self._places.keys().isdisjoint(ids):
            raise UsageError(
                f"{path}: none of its {len(set(ids)):,} ids has an annotation file, "
                f"such as {self._file(ids[0])[:200]!r}; a split file holds one id per line"
            )
        return ids

    def _id_on(self, line: str) -> str:
        """Some tools write it as the picture's name or path. It is empty if the line lists no image."""
        if line in self._places or (line := without_comment(line)) in self._places:
            return line
        if marked := MARKED.fullmatch(line):
            if marked[2] == "-1":
                return ""
            line = marked[1]
        bare = without_suffix(line, self._layout.suffix)
        stems = [line.replace("\\", "/")] if bare == line else tails(bare)
        return next((stem for stem in stems if stem in self._places), line)


def _bare(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
