"""Pair a folder's annotation files with their pictures, and with the ids in split files."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from rpnprep.datasets.filesystem import PICTURE_SUFFIXES, files_by_stem, join, read_lines, tails
from rpnprep.datasets.formats.splits import once, with_problem
from rpnprep.datasets.types import Entry, FindPicture, PictureSearch
from rpnprep.errors import UsageError
from rpnprep.support.limits import MAX_LIST_BYTES


class Pairing:
    """A folder with an annotation file for each image, and the folder of their pictures."""

    def __init__(
        self,
        root: Path,
        annotations: str,
        suffix: str,
        pictures: str,
        deep: bool = True,
        find_picture: FindPicture | None = None,
    ) -> None:
        self.root = root
        self.annotation_folder = annotations
        self.picture_folder = pictures
        self.suffix = suffix
        self._search = PictureSearch(pictures, find_picture) if find_picture else None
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
        may_name_one = self._search and self._has_unpaired_pictures
        return Entry(stem, annotation, None, picture_search=self._search if may_name_one else None)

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
                f"such as {example!r}; a split file holds one id per line"
            )
        return [once(self.entry(stem), count, split_file) for stem, count in counts.items()]

    def _stem(self, line: str) -> str:
        """The id on a line of a split file, which some tools write as the picture's name or path."""
        if line in self.annotations:
            return line
        is_file = line.lower().endswith((*PICTURE_SUFFIXES, self.suffix))
        stems = tails(line.rpartition(".")[0]) if is_file else [line.replace("\\", "/")]
        return next((stem for stem in stems if stem in self.annotations), line)
