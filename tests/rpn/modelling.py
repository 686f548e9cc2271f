"""What the tests of models share."""

import numpy as np
from PIL import Image

from rpnprep.config import make_job
from rpnprep.datasets import open_dataset
from rpnprep.rpn.resolve import resolve_rpn
from tests.datasets.builders import encode, write
from tests.running import table

SMALL = {"image.short_sides": 72, "anchors.scales": [1, 2, 3], "proposals.min_size": 1}
LOGITS = SMALL | {"rpn.layout": "nchw", "rpn.scores": "logits"}
OBJECT = "<object><name>cat</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"


def noise_data(root, sizes=((72, 100), (100, 72), (72, 100))):
    """A VOC folder of images 0, 1, ... with these heights and widths."""
    for number, (height, width) in enumerate(sizes):
        pixels = np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        files = {
            f"Annotations/{number}.xml": f"<annotation>{size}{OBJECT}</object></annotation>",
            f"JPEGImages/{number}.png": encode(Image.fromarray(pixels)),
        }
        write(root, files)
    return root


def choose(data, settings):
    job = make_job({"data.root": data and str(data)} | settings)
    return resolve_rpn(job, open_dataset(job))


def recall(out, iou):
    """Of the objects that are not difficult."""
    best = np.concatenate(table(out, "proposals").gt_best_iou)
    return (best[~np.concatenate(table(out, "images").gt_difficult)] >= iou).mean()
