"""The `images` table: each variant's sizes and boxes."""

import pyarrow as pa

from rpnprep.config import Job
from rpnprep.geometry.grids import grid_sizes
from rpnprep.geometry.resize import pad
from rpnprep.geometry.variants import Variants
from rpnprep.ragged import offsets_of
from rpnprep.store.columns import BOX, Lists, key_columns, spread, to_table


def images_table(variants: Variants, job: Job) -> pa.Table:
    records, objects = [variants.records[index] for index in variants.record.tolist()], variants.objects
    padded = pad(variants.resized, job.image)
    cells, levels = grid_sizes(padded, job.anchors), offsets_of([len(job.anchors.strides)] * len(variants))
    every_origin = [origin for record in variants.records for origin in record.origins]
    origins = [every_origin[place] for place in variants.source.tolist()]
    columns = {
        **key_columns(variants.keys),
        "file": [record.file for record in records],
        "orientation": [record.orientation for record in records],
        "picture_width": [record.picture_size and record.picture_size[0] for record in records],
        "picture_height": [record.picture_size and record.picture_size[1] for record in records],
        "scale": variants.scale,
        **spread(BOX, objects.boxes, objects.offsets, "gt_"),
        "gt_class": Lists(variants.classes, objects.offsets),
        "gt_difficult": Lists(objects.difficult, objects.offsets),
        "gt_id": Lists([each.id for each in origins], objects.offsets),
        "gt_category_id": Lists([each.category_id for each in origins], objects.offsets),
        "gt_area": Lists([each.area for each in origins], objects.offsets),
        **spread(BOX, objects.areas, objects.area_offsets, "dontcare_"),
    }
    for axis, side in enumerate(("height", "width")):
        columns[side], columns[f"resized_{side}"] = variants.size[:, axis], variants.resized[:, axis]
        columns[f"padded_{side}"], columns[f"grid_{side}"] = (
            padded[:, axis],
            Lists(cells[..., axis].ravel(), levels),
        )
    return to_table("images", columns)
