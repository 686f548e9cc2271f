"""Seeded random inputs that are rich in ties, duplicates and borderline boxes."""

import numpy as np

from rpnprep.kernels.interface import GroundTruth
from rpnprep.ops.grids import level_shapes
from rpnprep.ops.maps import check_maps
from rpnprep.support.ragged import offsets_of


def random_boxes(rng, count, size):
    """float32 boxes inside an image of (height, width), from a few pixels to all of it."""
    extent = np.array(size[::-1]) - 1
    sides = np.exp(rng.uniform(np.log(2), np.log(extent), (count, 2)))
    corners = rng.uniform(0, extent - sides)
    boxes = np.hstack([corners, corners + sides])
    snapped = np.hstack([corners // 8 * 8, np.minimum((corners + sides) // 8 * 8 + 7, extent)])
    boxes = np.where(rng.random((count, 1)) < 0.4, snapped, boxes)
    if count > 2 and rng.random() < 0.3:
        boxes[-1] = boxes[0]
    return boxes.astype(np.float32)


def clustered_boxes(rng, count, size, clusters=8):
    centers = random_boxes(rng, clusters, size)[rng.integers(clusters, size=count)]
    sides = np.tile(centers[:, 2:] - centers[:, :2], 2)
    return (centers + sides * rng.normal(0, 0.1, (count, 4))).astype(np.float32)


def random_objects(rng, sizes, most=8):
    boxes = [random_boxes(rng, rng.integers(most + 1), size) for size in sizes]
    areas = [random_boxes(rng, rng.choice([0, 0, 1, 4]), size) for size in sizes]
    offsets = offsets_of([len(each) for each in boxes])
    difficult = rng.random(offsets[-1]) < 0.25
    dontcare_offsets = offsets_of([len(each) for each in areas])
    return GroundTruth(np.concatenate(boxes), difficult, offsets, np.concatenate(areas), dontcare_offsets)


def objects_of(objects, image):
    """One image's boxes, difficult flags and don't-care areas."""
    own, areas = (
        slice(*offsets[image : image + 2]) for offsets in (objects.offsets, objects.dontcare_offsets)
    )
    return objects.boxes[own], objects.difficult[own], objects.dontcare[areas]


def random_outputs(rng, grid_shapes, settings, distinct=None):
    """An RPN's raw (scores, deltas) for each level. `distinct` limits how many scores there are."""
    outputs = []
    for rows, cols, per_cell in grid_shapes:
        scores = rng.random((1, rows, cols, per_cell), np.float32)
        if distinct:
            scores = np.floor(scores * distinct) / distinct
        if settings.scores == "logits":
            scores = (scores - 0.5) * rng.choice(np.float32([-8, 8]), scores.shape)
        else:
            scores = np.stack([1 - scores, scores], axis=4 if settings.scores == "pairs" else 3)
            scores = scores.reshape(1, rows, cols, 2 * per_cell)
        deltas = rng.normal(0, 0.4, (1, rows, cols, 4 * per_cell)).astype(np.float32)
        deltas[rng.random(deltas.shape) < 0.01] *= 30
        pair = (
            (scores, deltas)
            if settings.layout == "nhwc"
            else (a.transpose(0, 3, 1, 2) for a in (scores, deltas))
        )
        outputs.append(tuple(np.ascontiguousarray(each) for each in pair))
    return outputs


def random_maps(rng, grids, job, distinct=None):
    shapes = [level_shapes(grids, image) for image in range(len(grids.planes))]
    return [check_maps(random_outputs(rng, each, job.rpn, distinct), each, job.rpn)[0] for each in shapes]
