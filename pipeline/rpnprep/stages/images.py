"""The `images` table: each variant's sizes and boxes."""

import pyarrow as pa

from rpnprep.config import Job
from rpnprep.geometry.variants import Variants
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_sizes, pad
from rpnprep.store.columns import BOX, ListColumn, key_columns, split_columns, to_table
from rpnprep.support.ragged import offsets_of


def images_table(variants: Variants, job: Job) -> pa.Table:
    images = variants.row_images
    objects = variants.ground_truth
    padded = pad(variants.resized, job.image)
    cells = grid_sizes(padded, Rules(job))
    levels = offsets_of([len(job.anchors.strides)] * len(variants))
    every_origin = [origin for image in variants.images for origin in image.origins]
    origins = [every_origin[place] for place in variants.source.tolist()]
    columns = {
        **key_columns(variants.keys),
        "file": [image.file for image in images],
        "orientation": [image.orientation for image in images],
        "picture_width": [image.picture_size and image.picture_size[0] for image in images],
        "picture_height": [image.picture_size and image.picture_size[1] for image in images],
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
