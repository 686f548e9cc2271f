"""What every export is written from."""

import posixpath
from collections.abc import Iterable, Iterator

import numpy as np

from rpnprep.errors import UsageError
from rpnprep.reader import Reader
from rpnprep.reader.unflipped import Unflipped, original_proposals
from rpnprep.store.columns import BOX
from rpnprep.support.arrays import Array

NO_BOXES, NO_SCORES = np.zeros((0, 4)), np.zeros(0, np.float32)


class ExportedImages:
    """Every image of the split, the rejected ones too, since both frameworks want an entry for each."""

    def __init__(self, reader: Reader, short_side: int) -> None:
        self.reader = reader
        self._stored = Unflipped(reader.location, reader.manifest, short_side)
        self._problems = reader.problems("images")
        pictures: dict[str, str | None] = {
            each.image_id: None for each in self._problems if each.action == "rejection"
        }
        for shard in reader.manifest.shards:
            images = self._stored.rows("images", shard.number)
            pictures |= zip(images["image_id"], images["file"], strict=True)
        self.pictures = dict(sorted(pictures.items()))  # by id
        self.with_proposals: set[str] = set()  # of those that have been read

    def ids(self, format: str) -> list[str]:
        """For a `format` that is keyed by the data set's own ids."""
        if any(problem.kind == "renamed_id" for problem in self._problems):
            raise UsageError(f"{format} is keyed by id, and these splits share ids; export each split apart")
        return list(self.pictures)

    def named_pictures(self) -> dict[str, str]:
        """By id, the picture that a framework will look for, there or not. The nameless are left out."""
        names: dict[str, str] = {}
        if self.reader.job.data.format == "voc":  # whose loaders go by the id, so the data set is not needed
            names = {image_id: f"JPEGImages/{posixpath.basename(image_id)}.jpg" for image_id in self.pictures}
        elif not all(self.pictures.values()):
            names = self.reader.dataset().picture_paths()
        return {key: name for key, picture in self.pictures.items() if (name := picture or names.get(key))}

    def boxes(self, image_ids: Iterable[str]) -> Iterator[Array]:
        """Best first: float64, in original, unflipped, continuous pixels."""

        def stored() -> Iterator[tuple[str, Array]]:
            for shard in self.reader.manifest.shards:
                images = self._stored.rows("images", shard.number)
                proposals = self._stored.rows("proposals", shard.number, without=("score",))
                for row, boxes in original_proposals(images, proposals, self.reader.job):
                    yield images["image_id"][row], boxes

        return self._in_step(image_ids, stored(), NO_BOXES)

    def scores(self, image_ids: Iterable[str]) -> Iterator[Array]:
        def stored() -> Iterator[tuple[str, Array]]:
            for shard in self.reader.manifest.shards:
                proposals = self._stored.rows("proposals", shard.number, without=BOX)
                scores, offsets = proposals["score"]
                yield from zip(proposals["image_id"], np.split(scores, offsets[1:]), strict=False)

        return self._in_step(image_ids, stored(), NO_SCORES)

    def _in_step(
        self, image_ids: Iterable[str], stored: Iterator[tuple[str, Array]], empty: Array
    ) -> Iterator[Array]:
        """Both are in id order."""
        ahead = next(stored, None)
        for image_id in image_ids:
            while ahead and ahead[0] < image_id:
                ahead = next(stored, None)
            if ahead and ahead[0] == image_id:
                self.with_proposals.add(image_id)
                yield ahead[1]
            else:
                yield empty
