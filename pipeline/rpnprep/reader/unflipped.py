"""One variant of each image, a shard at a time, for work that goes through a whole output once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rpnprep.config import Job
from rpnprep.errors import OutputError
from rpnprep.geometry.original import original_boxes
from rpnprep.store import files
from rpnprep.store.columns import BOX, from_table, join_columns, keys_of
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.support.arrays import Array

Columns = dict[str, Any]  # see `from_table`


class Unflipped(NamedTuple):
    """The unflipped variants at one short side."""

    location: Location
    manifest: Manifest
    short_side: int

    def rows(self, stage: str, shard: int, without: tuple[str, ...] = ()) -> Columns:
        name = files.table_file(stage, shard)
        content = self.location.read(name) or b""  # one request, where the output is in an object store
        if not self.manifest.files[name].same_bytes(content):
            raise OutputError(
                f"{self.location.label} is mixed or damaged: {name} is not the file that was written"
            )
        file = files.ShardFile(self.location, name, content)
        table = file.read([column for column in file.columns if column not in without])
        chosen = [row for row, key in enumerate(keys_of(table)) if key[1:] == (False, self.short_side)]
        return from_table(pa.concat_tables([table.slice(0, 0), *(table.slice(row, 1) for row in chosen)]))


def original_proposals(
    images: Columns, proposals: Columns, job: Job, most: int | None = None
) -> Iterator[tuple[int, Array]]:
    """For each row of `proposals`: its row of `images`, and its `most` best boxes in original pixels."""
    boxes, offsets = join_columns(proposals, BOX)
    row_of = {image_id: row for row, image_id in enumerate(images["image_id"])}
    sizes = "width", "height", "resized_width", "resized_height", "scale"
    for image_id, own in zip(proposals["image_id"], np.split(boxes, offsets[1:]), strict=False):
        row = row_of[image_id]
        image = {name: [images[name][row]] for name in sizes}
        yield row, original_boxes(own[:most], np.zeros(1, int), image, job)
