"""The `images` table: each variant's sizes and boxes."""

import pyarrow as pa

from rpnprep.config import Job
from rpnprep.geometry.variants import Variants
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_sizes, pad
from rpnprep.store.columns import BOX, ListColumn, key_columns, split_columns, to_table
from rpnprep.support.ragged import offsets_of


def images_table(variants: Variants, job: Job) -> pa.Table:
    records = [variants.records[index] for index in variants.record.tolist()]
    objects = variants.ground_truth
    padded = pad(variants.resized, job.image)
    cells = grid_sizes(padded, Rules(job))
    levels = offsets_of([len(job.anchors.strides)] * len(variants))
    every_origin = [origin for record in variants.records for origin in record.origins]
    origins = [every_origin[place] for place in variants.source.tolist()]
    columns = {
        **key_columns(variants.keys),
        "file": [record.file for record in records],
        "orientation": [record.orientation for record in records],
        "picture_width": [record.picture_size and record.picture_size[0] for record in records],
        "picture_height": [record.picture_size and record.picture_size[1] for record in records],
        "scale": variants.scale,
        **split_columns(BOX, objects.boxes, objects.offsets, "gt_"),
        "gt_class": ListColumn(variants.classes, objects.offsets),
        "gt_difficult": ListColumn(objects.difficult, objects.offsets),
        "gt_id": ListColumn([each.id for each in origins], objects.offsets),
        "gt_category_id": ListColumn([each.category_id for each in origins], objects.offsets),
        "gt_area": ListColumn([each.area for each in origins], objects.offsets),
        **split_columns(BOX, objects.dontcare, objects.dontcare_offsets, "dontcare_"),
    }
    for axis, side in enumerate(("height", "width")):
        columns[side] = variants.size[:, axis]
        columns[f"resized_{side}"] = variants.resized[:, axis]
        columns[f"padded_{side}"] = padded[:, axis]
        columns[f"grid_{side}"] = ListColumn(cells[..., axis].ravel(), levels)
    return to_table("images", columns)
