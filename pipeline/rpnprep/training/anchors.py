"""Choose the network's input size and anchors for a data set's objects."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rpnprep.datasets import AnnotatedImage
from rpnprep.ops.ground_truth import ORDINARY
from rpnprep.rpn.models.description import MAX_PIXELS, Description
from rpnprep.tune.kmeans import cluster_shapes

USUAL_PIXELS = 256 * 352
SMALL_OBJECT = 16  # the input is enlarged until nine objects in ten have this size, in its pixels
SIZE_RANGES = (0, 40, 112, np.inf)  # of the objects that each stride's anchors are made for
USUAL_SIZES = (24, 64, 176)
ANCHORS_PER_CELL = 6
MOST_OBJECTS = 5000  # that are clustered for one stride


def describe(images: Sequence[AnnotatedImage], backbone: str, rng: np.random.Generator) -> Description:
    objects = [
        (*box, image.height * image.width)
        for image in images
        for box, kind in zip(image.boxes, image.kinds, strict=True)
        if kind == ORDINARY
    ]
    x1, y1, x2, y2, areas = np.array(objects).T
    sides = np.maximum(np.column_stack([x2 - x1, y2 - y1]), 1)
    relative = sides / np.sqrt(areas)[:, None]
    sizes = np.sqrt(relative.prod(axis=1))
    pixels = int(np.clip((SMALL_OBJECT / np.quantile(sizes, 0.1)) ** 2, USUAL_PIXELS, MAX_PIXELS))
    scale = np.sqrt(pixels)
    levels = []
    for (low, high), usual in zip(pairwise(SIZE_RANGES), USUAL_SIZES, strict=True):
        own = rng.permutation(relative[(low <= sizes * scale) & (sizes * scale < high)])[:MOST_OBJECTS]
        # These give anchors to a stride that has no objects.
        spare = usual * np.array([[1.4, 0.7], [1, 1], [0.7, 1.4]]) * np.array([0.8, 1.25])[:, None, None]
        shapes = cluster_shapes(np.concatenate([own * scale, *spare]), ANCHORS_PER_CELL, rng)
        levels.append(np.maximum(shapes[np.argsort(shapes[:, 1] / shapes[:, 0])].round(), 2).tolist())
    small_side = round(float(np.quantile(sides.min(axis=1), 0.02)), 1)
    return Description.model_validate(
        {"backbone": backbone, "pixels": pixels, "shapes": levels, "small_side": small_side}
    )
