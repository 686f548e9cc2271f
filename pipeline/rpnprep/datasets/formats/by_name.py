"""List a data set that has a file per image and knows its classes by name, as VOC and KITTI do."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from pathlib import Path

from rpnprep.config import Job
from rpnprep.datasets.classes import check_name, classes_by_name
from rpnprep.datasets.folders import join
from rpnprep.datasets.formats.layout import Found, Layout, find_splits
from rpnprep.datasets.formats.pairing import list_images
from rpnprep.datasets.scan import Contents, scan_files
from rpnprep.datasets.types import Annotation, Classes, Listing, Located
from rpnprep.errors import Rejection
from rpnprep.support.memo import Memo


class NamingLayout(Layout):
    parse: Callable[[bytes, bytes], Annotation]
    usual_classes: tuple[str, ...] = ()  # the list, if it has every name that is found

    def has_only(self, content: bytes, known: Container[str]) -> bool:
        """A quick proof that a file has no class name but these."""
        return False

    def locate(self, root: Path, splits: Sequence[str], job: Job) -> Located:
        found = find_splits(self, root, splits)

        def listing(memo: Memo) -> Listing:
            listed = list_images(self, found, job.data.pictures, memo)
            return listed if job.data.classes else listed._replace(classes=self._classes(found, memo))

        return Located(found.folders.root, found.splits, listing)

    def _classes(self, found: Found, memo: Memo) -> Classes:
        """From the files of every split, so that the numbers do not shift between them."""
        files = (
            join(part.annotations, stem + suffix)
            for part in found.parts.values()
            for stem, suffix in found.folders.deep_stems(part.annotations, (self.suffix,)).items()
        )
        groups = scan_files(memo, "class names", found.folders.root, files, self._names_in)
        names = classes_by_name(name for group in groups for name in group)
        if self.usual_classes and set(names) <= set(self.usual_classes):
            return Classes(self.usual_classes, f"{self.title}'s own list")
        return Classes(names, "the annotations of every split")

    def _names_in(self, files: Contents) -> list[str]:
        seen: set[str] = set()
        for _, content in files:
            with suppress(Rejection):  # reported when its image is read
                if not self.has_only(content, seen):
                    seen |= {
                        label.name for label in self.parse(content, b"").labels if check_name(label.name)
                    }
        return sorted(seen)
