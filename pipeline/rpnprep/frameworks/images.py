"""An output as a data set: an item for each image, with a flip and a scale drawn at random."""

import logging

import numpy as np
import torch

from rpnprep.api import Place
from rpnprep.errors import UsageError
from rpnprep.reader import Reader, Record
from rpnprep.store.files import ShardFile, table_file
from rpnprep.support.wording import counted

log = logging.getLogger(__name__)


class Images:
    """Those with a picture, and proposals if needed. Without `train`, each is unflipped and largest."""

    def __init__(
        self,
        out: Place,
        preset: str,
        data_root: Place | None,
        train: bool,
        needs_proposals: bool,
        skip_empty: bool = False,
        min_side: int = 0,
    ) -> None:
        self.reader = reader = Reader(out, data_root)
        if reader.job.preset != preset:
            raise UsageError(
                f"{out} holds the boxes of the preset {reader.job.preset}; make one with --preset {preset}"
            )
        if needs_proposals and "proposals" not in reader.tables:
            raise UsageError(f"{out} has no proposals; run its job again with an RPN")
        variants = reader.job.image.variants
        self._variants = len(variants)
        self._fixed = None if train else variants.index((False, reader.job.image.short_sides[-1]))

        columns = ["image_id", "file", "height", "width", "gt_class"]
        lacking = (
            {problem.image_id for problem in reader.problems("proposals") if problem.action == "rejection"}
            if needs_proposals
            else set()
        )
        facts = []
        for shard in reader.manifest.shards:
            table = ShardFile(reader.location, table_file("images", shard.number)).read(columns)
            for row in table.take(np.arange(0, len(table), len(variants))).to_pylist():
                is_whole = row["file"] is not None and row["image_id"] not in lacking
                facts.append((is_whole, len(row["gt_class"]), row["height"], row["width"]))
        usable, objects, *sides = np.array(facts, np.int32).reshape(-1, 4).T
        wanted = (objects >= skip_empty) & (np.minimum(*sides) >= min_side)
        self._numbers = np.flatnonzero(usable & wanted)
        self.sizes = np.column_stack(sides)[self._numbers]  # (N, 2) original heights and widths
        if not len(self):
            raise UsageError(f"{out} has no image with a picture{' and objects' * skip_empty}")
        if not usable.all():
            log.warning(
                "left out %s of %s, for want of a picture or proposals",
                counted(int((usable == 0).sum()), "image"),
                out,
            )

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, position: int) -> Record:
        """The draw is torch's, which a DataLoader seeds anew for each worker and epoch."""
        variant = int(torch.randint(self._variants, ())) if self._fixed is None else self._fixed
        return self.reader[self._numbers[position] * self._variants + variant]

    def own_id(self, record: Record) -> int | str:
        """As the frameworks' loaders have it: COCO's are numbers."""
        is_number = self.reader.job.data.format == "coco" and record.image_id.isdecimal()
        return int(record.image_id) if is_number else record.image_id
