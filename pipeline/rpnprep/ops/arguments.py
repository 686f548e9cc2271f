"""From a caller's arguments to checked NumPy arrays. Each error names the argument and the bad value."""

import operator
import os
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import xxhash

from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import Grids, GroundTruth
from rpnprep.ops.array_kinds import AnyArray, to_numpy
from rpnprep.ops.grids import make_grids, pad
from rpnprep.ops.ground_truth import DIFFICULT, DONTCARE, ordinary_objects, select_ground_truth
from rpnprep.ops.rules import Rules
from rpnprep.support.arrays import Array, DeviceArray
from rpnprep.support.limits import MAX_COORDINATE, MAX_RESIZED_SIDE
from rpnprep.support.ragged import owners

Size = Sequence[int]  # height, width
Seed = int | Sequence[int] | Array | None
CELL_TOLERANCE = 4
NO_BOXES = np.zeros((0, 4), np.float32)


class GivenTruth(NamedTuple):
    """The ground truth, and how its objects relate to the boxes that the caller gave."""

    ground_truth: GroundTruth
    offsets: Array  # of the given boxes
    rows: Array | None = None  # each object's row among them, if the rules removed any

    def as_given(self, gt: Array, offsets: Array) -> Array:
        """Each image's object numbers, counted among its given boxes. -1 stays."""
        if self.rows is None:
            return gt
        matched = np.flatnonzero(gt >= 0)
        image = owners(offsets)[matched]
        given = gt.copy()
        given[matched] = self.rows[self.ground_truth.offsets[image] + gt[matched]] - self.offsets[image]
        return given


def check_rules(rules: Rules) -> None:
    if not isinstance(rules, Rules):
        raise TypeError(
            f'rules must come from ops.rules, such as ops.rules("torchvision"), not be {rules!r:.60}'
        )


def as_boxes(array: DeviceArray, name: str) -> DeviceArray:
    """An (R, 4) array. An empty list counts as no boxes."""
    if array.ndim == 2 and array.shape[1] == 4:
        return array
    if array.ndim and len(array) == 0:
        return array.reshape(0, 4)
    raise ValueError(f"{name} has shape {array.shape}, not (N, 4)")


def whole_numbers(values: AnyArray, name: str) -> Array:
    """As int64."""
    array = to_numpy(values)
    if array.dtype.kind not in "iub":
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must hold whole numbers, not {array.flat[0]!r:.60}") from None
        if not (is_whole := (np.abs(array) < 2**53) & (array == np.trunc(array))).all():
            raise ValueError(f"{name} must hold whole numbers, not {array[~is_whole].flat[0]:g}")
    return array.astype(np.int64)


def whole_number(value: Any, name: str) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    return whole_numbers(value, name).item()


def join_boxes(per_image: Sequence[AnyArray], name: str, images: int) -> tuple[Array, Array]:
    """A copy of each image's boxes as one float32 array, and its offsets."""
    parts = [to_numpy(each) for each in per_image]
    if parts and parts[0].shape == (4,):
        raise ValueError(
            f"{name} takes a list with an array of boxes for each image; for one image, pass [{name}]"
        )
    _check_length(parts, name, images)
    parts = [as_boxes(part, f"{name}[{image}]") for image, part in enumerate(parts)]
    offsets = np.array([0, *accumulate(map(len, parts))], np.int64)
    joined = np.empty((offsets[-1], 4), np.float32)
    return np.concatenate([NO_BOXES, *parts], out=joined, casting="unsafe"), offsets


def join_values(per_image: Sequence[AnyArray], name: str, offsets: Array) -> Array:
    """One value for each box, concatenated."""
    _check_length(per_image, name, len(offsets) - 1)
    parts = [to_numpy(each) for each in per_image]
    for image, (part, count) in enumerate(zip(parts, (offsets[1:] - offsets[:-1]).tolist(), strict=True)):
        if part.shape != (count,):
            raise ValueError(f"{name}[{image}] has shape {part.shape}, but that image has {count} boxes")
    return np.concatenate([np.zeros(0, bool), *(part for part in parts if len(part))])


def _check_length(per_image: Sequence[Any], name: str, images: int) -> None:
    if len(per_image) != images:
        raise ValueError(f"{name} has {len(per_image)} entries, but the batch has {images} images")


def given_truth(
    boxes: Sequence[AnyArray],
    difficult: Sequence[AnyArray] | None,
    dontcare: Sequence[AnyArray] | None,
    images: int,
    rules: Rules,
) -> GivenTruth:
    joined, offsets = join_boxes(boxes, "boxes", images)
    _check_areas(joined, offsets, "boxes", rules)
    if difficult is None and dontcare is None:
        return GivenTruth(ordinary_objects(joined, offsets), offsets)

    flags = np.zeros(len(joined), bool)
    if difficult is not None:
        flags = whole_numbers(join_values(difficult, "difficult", offsets), "difficult") != 0
    areas, area_offsets = join_boxes(
        [NO_BOXES] * images if dontcare is None else dontcare, "dontcare", images
    )
    if not (np.abs(areas) <= MAX_COORDINATE).all():
        raise ValueError(f"dontcare holds NaN, or a coordinate beyond {MAX_COORDINATE:,}")
    # Image by image, the boxes and then the don't-care areas.
    order = np.argsort(np.concatenate([owners(offsets), owners(area_offsets)]), kind="stable")
    kinds = np.concatenate([flags * DIFFICULT, np.full(len(areas), DONTCARE)])
    annotated = np.concatenate([joined, areas])[order], kinds[order], offsets + area_offsets
    ground_truth, rows = select_ground_truth(*annotated, rules.settings.boxes)
    return GivenTruth(ground_truth, offsets, order[rows] if len(rows) < len(joined) else None)


def _check_areas(boxes: Array, offsets: Array, name: str, rules: Rules) -> None:
    row = cpu_kernels().first_bad_box(boxes, float(rules.iou_offset), float(MAX_COORDINATE))
    if row < 0:
        return
    if not np.isfinite(boxes[row]).all():
        fault = "holds NaN or infinity"
    elif np.abs(boxes[row]).max() > MAX_COORDINATE:
        fault = f"has a coordinate beyond {MAX_COORDINATE:,}"
    else:
        fault = "is inverted or has no area; a box is x1, y1, x2, y2"
    image = owners(offsets)[row]
    corners = ", ".join(f"{value:g}" for value in boxes[row])
    raise ValueError(f"{name}[{image}][{row - offsets[image]}], which is ({corners}), {fault}")


def as_size(size: Size, name: str, least: int = 1) -> tuple[int, int]:
    try:
        height, width = size
    except (TypeError, ValueError):
        raise ValueError(f"{name} takes (height, width) pairs, not {size!r:.60}") from None
    if type(height) is not int or type(width) is not int:
        height, width = whole_number(height, name), whole_number(width, name)
    if not (least <= height <= MAX_RESIZED_SIDE and least <= width <= MAX_RESIZED_SIDE):
        raise ValueError(
            f"{name} has ({height}, {width}), but sides run from {least} to {MAX_RESIZED_SIDE:,}"
        )
    return height, width


def as_sizes(sizes: Sequence[Size], name: str, least: int = 1) -> Array:
    """(N, 2) int64."""
    listed = to_numpy(sizes).tolist() if hasattr(sizes, "ndim") else sizes
    return np.array([as_size(size, name, least) for size in listed], np.int64).reshape(-1, 2)


def batch_grids(
    sizes: Array, rules: Rules, canvas: Size | None, feature_sizes: Sequence[Size] | None
) -> Grids:
    """The anchors of images that share one canvas: by default, the smallest that the framework would use."""
    height, width = map(max, zip((1, 1), *sizes.tolist(), strict=True))
    if canvas is None:
        canvas_height, canvas_width = pad(height, rules.settings.image), pad(width, rules.settings.image)
    else:
        canvas_height, canvas_width = as_size(canvas, "canvas")
    if height > canvas_height or width > canvas_width:
        raise ValueError(
            f"the canvas is ({canvas_height}, {canvas_width}), but the images need ({height}, {width}); "
            "sizes are (height, width)"
        )
    cells = None if feature_sizes is None else as_sizes(feature_sizes, "feature_sizes", least=0)
    if cells is not None:
        _check_feature_sizes(cells, (canvas_height, canvas_width), rules, may_be_larger=canvas is None)
    return make_grids(rules, sizes, (canvas_height, canvas_width), cells)


def _check_feature_sizes(cells: Array, canvas: tuple[int, int], rules: Rules, may_be_larger: bool) -> None:
    """Unpadded convolutions lose a few cells. More than that means swapped sides or a wrong stride."""
    strides = rules.settings.anchors.strides
    if len(cells) != len(strides):
        raise ValueError(f"feature_sizes has {len(cells)} levels, but anchors.strides has {len(strides)}")
    for (rows, cols), stride in zip(cells.tolist(), strides, strict=True):
        excess = rows - canvas[0] / stride, cols - canvas[1] / stride
        if min(excess) < -CELL_TOLERANCE or (max(excess) > CELL_TOLERANCE and not may_be_larger):
            raise ValueError(
                f"a grid of ({rows}, {cols}) at stride {stride} does not fit an input of {canvas}; "
                "sizes are (height, width), and levels run from the finest"
            )


def image_seeds(seed: Seed, images: int, purpose: str) -> Array:
    """A uint64 for each image. Without a seed they come from the system, so forked workers differ."""
    if seed is None:
        return np.frombuffer(bytearray(os.urandom(8 * images)), np.uint64)
    if isinstance(seed, (list, tuple, range)) or getattr(seed, "ndim", False):
        seeds = [operator.index(each) % 2**64 for each in seed]  # type: ignore[union-attr]
        _check_length(seeds, "seed", images)
    else:
        prefix = f"{purpose}/{operator.index(seed)}"  # type: ignore[arg-type]
        seeds = [xxhash.xxh3_64_intdigest(f"{prefix}/{image}".encode()) for image in range(images)]
    return np.array(seeds, np.uint64)
