"""An output as a sequence of records."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import SupportsIndex

from rpnprep.config import Job
from rpnprep.datasets import Dataset, locate_dataset, open_dataset
from rpnprep.datasets.problems import Problem
from rpnprep.errors import UsageError
from rpnprep.ops import Rules
from rpnprep.reader.record import Context, Record
from rpnprep.reader.rows import Row, Rows, key_of
from rpnprep.stages.graph import uses_rpn
from rpnprep.stages.seeds import pick_variant
from rpnprep.store.files import problems_file, read_problems
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.verify import require_sound


class Reader:
    """One item for each stored variant, in id order. It works as a PyTorch map-style data set.

    location: the output's folder or URI. One that is unfinished, mixed or damaged raises OutputError.
    data_root: the data set as `--data` takes it, if it has moved since the output was made.

    `classes` has the names of classes 1 onwards, `job` the resolved settings, `rules` the same for `ops`,
    and `tables` the names of the tables that exist.
    """

    def __init__(
        self, location: str | os.PathLike[str], data_root: str | os.PathLike[str] | None = None
    ) -> None:
        place = Location(location)
        manifest = Manifest.require(place)
        require_sound(place, manifest)
        self.job: Job = manifest.job
        self.classes = manifest.classes  # class n is classes[n - 1]; 0 is background
        self.tables = manifest.stages
        self.location = place
        self.manifest = manifest
        self._label = place.label
        self._shards = manifest.shards
        self._starts = [0, *accumulate(shard.rows for shard in manifest.shards)]
        self._rows = Rows(place, manifest)
        data = self.job.data.model_copy(update={"root": os.fspath(data_root)} if data_root else {})
        self._job_now = self.job.model_copy(update={"data": data})
        self.data_root = (
            self._moved_root(Path(data_root).expanduser()) if data_root else Path(manifest.data_root)
        )
        self.rules = Rules(self.job)
        self._context = Context(self.job, self.rules, self.classes, self.tables, self.data_root)

    def __repr__(self) -> str:
        return f"<rpnprep output {self._label}: {len(self):,} variants>"

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: SupportsIndex) -> Record:
        return self._at(_within(position, len(self)), epoch=0)

    def __iter__(self) -> Iterator[Record]:
        return (self[position] for position in range(len(self)))

    def get(self, image_id: str, flipped: bool = False, short_side: int | None = None) -> Record:
        """One variant by its key. `short_side` is needed only where several are stored. Raises KeyError."""
        sides = self.job.image.short_sides
        if short_side is None and len(sides) > 1:
            raise ValueError(f"this output has several short sides; pass short_side= one of {sides}")
        if not isinstance(image_id, str):
            raise TypeError(f"image ids are text, such as '000005', not {image_id!r}")
        key = image_id, bool(flipped), sides[0] if short_side is None else operator.index(short_side)
        place = max(bisect_right(self._shards, image_id, key=lambda shard: shard.first) - 1, 0)
        number = self._rows.find("images", self._shards[place].number, key)
        if number is None:
            raise KeyError(
                f"{self._label} has no image {key[0]!r} with flipped={key[1]} and short side {key[2]}"
            )
        return self._at(self._starts[place] + number, epoch=0)

    def for_epoch(self, epoch: int) -> "Epoch":
        """One variant of each image, picked for this epoch. Its records sample for this epoch too."""
        return Epoch(self, epoch)

    def problems(self, stage: str) -> list[Problem]:
        """The rows of the `problems` table that arose while this table was made."""
        numbers = (
            shard.number
            for shard in self._shards
            if problems_file(stage, shard.number) in self.manifest.files
        )
        return [problem for number in numbers for problem in read_problems(self.location, stage, number)]

    def dataset(self) -> Dataset:
        """The data set as it is listed now."""
        return open_dataset(self._job_now)

    def _moved_root(self, given: Path) -> Path:
        """What the stored pictures' names start from. `given` may also be a devkit, a JSON or a YAML file."""
        if not given.exists():
            raise UsageError(f"the data set {given} does not exist")
        shard = next((shard for shard in self._shards if shard.rows), None)
        first = shard and self._rows.row("images", shard.number, 0)["file"]
        if not (first and (given / first).exists()):
            with suppress(UsageError):  # the pictures may have been copied without their annotations
                return locate_dataset(self._job_now).root
        return given

    def _at(self, position: int, epoch: int) -> Record:
        place = bisect_right(self._starts, position) - 1
        shard = self._shards[place].number
        number = position - self._starts[place]
        image = self._rows.row("images", shard, number)

        def load(stage: str) -> Row | None:
            if uses_rpn(stage):  # only proposals, and what follows from them, can lack a variant
                return self._rows.keyed(stage, shard, key_of(image))
            return self._rows.row(stage, shard, number)

        return Record(self._context, image, load, epoch)


class Epoch:
    """A view of a `Reader` with one item for each image."""

    def __init__(self, reader: Reader, epoch: int) -> None:
        self._reader = reader
        self._epoch = operator.index(epoch)
        self._variants = len(reader.job.image.variants)

    def __len__(self) -> int:
        return len(self._reader) // self._variants

    def __getitem__(self, position: SupportsIndex) -> Record:
        first = _within(position, len(self)) * self._variants
        record = self._reader._at(first, self._epoch)
        variant = pick_variant(self._reader.job.seed, record.image_id, self._epoch, self._variants)
        return self._reader._at(first + variant, self._epoch) if variant else record

    def __iter__(self) -> Iterator[Record]:
        return (self[position] for position in range(len(self)))


def _within(position: SupportsIndex, length: int) -> int:
    number = operator.index(position)
    if not -length <= number < length:
        raise IndexError(f"position {number} is outside the {length:,} items")
    return number % length
