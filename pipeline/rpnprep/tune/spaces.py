"""What a search may change, as a vector of positive numbers, and where it starts from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.ops.base_anchors import base_anchors
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import offsets_of

AnchorKeys = dict[str, Any]  # keys of a job's [anchors] table


class Space(NamedTuple):
    settings: Callable[[Array], AnchorKeys]  # rounded, so that what is scored is what is printed
    starts: list[Array]


def scales_and_ratios(job: Job, sides: Array) -> Space:
    """As many of each as the job has. Starts from the job's, and from the spread of (G, 2) box sides."""
    anchors = job.anchors
    count = len(job.anchors.scales)

    def settings(vector: Array) -> AnchorKeys:
        rounded = [float(f"{value:.3g}") for value in vector]
        return {"scales": sorted(rounded[:count]), "ratios": sorted(rounded[count:])}

    # On a pyramid the levels cover the range of sizes, and the scales place the middle level.
    base = np.median(anchors.strides) if anchors.base_size == "stride" else anchors.base_size
    scales = np.quantile(np.sqrt(sides.prod(axis=1)), _midpoints(count)) / base
    ratios = np.quantile(sides[:, 1] / sides[:, 0], _midpoints(len(anchors.ratios)))
    return Space(settings, [np.array(anchors.scales + anchors.ratios), np.concatenate([scales, ratios])])


def free_shapes(job: Job, starts: list[Array]) -> Space:
    """Every anchor's own width and height. Each start is (S, 2)."""
    return Space(lambda vector: shape_settings(job, vector.reshape(-1, 2)), [each.ravel() for each in starts])


def shape_settings(job: Job, shapes: Array) -> AnchorKeys:
    """(S, 2) widths and heights in whole pixels, as many to a level as the job has.

    The smallest go to the finest level. A search would else put large anchors there, whose IoU the
    dense grid flatters, but which that level's features cannot see across.
    """
    shapes = np.maximum(np.rint(shapes), 1).astype(int)
    ends = offsets_of([len(level) for level in base_anchors(job.anchors, job.boxes.inclusive)])[1:-1]
    levels = np.split(shapes[np.argsort(shapes.prod(axis=1), kind="stable")], ends)
    return {"shapes": [level.tolist() for level in levels]}


def shapes_of(job: Job) -> Array:
    """(S, 2) widths and heights of the job's anchors, in resized pixels."""
    base = np.concatenate(base_anchors(job.anchors, job.boxes.inclusive), dtype=np.float64)
    return base[:, 2:] - base[:, :2] + job.boxes.inclusive


def with_anchors(job: Job, settings: AnchorKeys) -> Job:
    anchors = type(job.anchors).model_validate(job.anchors.model_dump() | settings)
    return job.model_copy(update={"anchors": anchors})


def _midpoints(count: int) -> Array:
    return (np.arange(count) + 0.5) / count
