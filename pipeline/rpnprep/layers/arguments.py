"""From TFFRCNN's arguments to those of `ops`."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rpnprep import ops
from rpnprep.ops.arguments import whole_number
from rpnprep.ops.array_kinds import AnyArray, to_numpy
from rpnprep.presets import Settings
from rpnprep.support.arrays import Array, DeviceArray

ON_OBJECTS = (
    "boxes.inclusive",
    "boxes.iou_dtype",
    "boxes.center",
    "boxes.difficult",
    "boxes.dontcare",
    "boxes.dontcare_threshold",
)
ON_MAPS = ("anchors", "rpn", "image.pad_to")
DECIDED_BY_ARGUMENTS = ("anchors.grid", "proposals.mode")


class Keywords:
    """The settings that bear on one function, each of which it takes as a keyword, without its section."""

    def __init__(self, *keys_or_sections: str) -> None:
        self._keys = {
            key.partition(".")[2]: key
            for key in Settings.dotted_keys()
            if (key in keys_or_sections or key.partition(".")[0] in keys_or_sections)
            and key not in DECIDED_BY_ARGUMENTS
        }

    def rules(self, keywords: Mapping[str, Any], positional: Mapping[str, Any] | None = None) -> ops.Rules:
        """`positional` has the settings that the original's arguments give, by dotted key, or else None."""
        overrides = (
            {key: value for key, value in positional.items() if value is not None} if positional else {}
        )
        for name, value in keywords.items():
            if name == "preset":
                continue
            if name not in self._keys:
                raise TypeError(
                    f"unexpected keyword {name!r}; this function takes preset, {', '.join(self._keys)}"
                )
            if self._keys[name] in overrides:
                raise TypeError(f"{name} is given twice, as a keyword and by the original's own argument")
            overrides[self._keys[name]] = value
        return ops.rules(keywords.get("preset", "tffrcnn"), overrides)


def rows_of(array: DeviceArray, name: str, columns: int, or_more: bool = False) -> DeviceArray:
    """The first `columns` of a table. An empty list has no rows."""
    if array.ndim == 2 and (array.shape[1] == columns or (or_more and array.shape[1] > columns)):
        return array[:, :columns]
    if array.size == 0:
        return array.reshape(0, columns)
    raise ValueError(f"{name} has shape {array.shape}, not (N, {columns})")


def image_info(im_info: AnyArray) -> tuple[tuple[int, int], float]:
    """The height and width, and the scale."""
    values = to_numpy(im_info).ravel().tolist()
    if len(values) != 3:
        raise ValueError(f"im_info must be [[height, width, scale]] of one image, not {values}")
    height, width, scale = values
    return (whole_number(height, "im_info's height"), whole_number(width, "im_info's width")), scale


def feature_size(scores: AnyArray, name: str, rules: ops.Rules) -> tuple[int, int]:
    """The rows and columns of a score map."""
    settings = rules.settings
    advice = "the layers take one level of one image; rpnprep.ops takes batches and several levels"
    if len(settings.anchors.strides) > 1:
        raise ValueError(f"the anchors have {len(settings.anchors.strides)} levels, but {advice}")
    if not hasattr(scores, "shape"):
        raise ValueError(f"{name} is a {type(scores).__name__}, not an array; {advice}")
    shape = tuple(scores.shape)
    if len(shape) != 4 or shape[0] != 1:
        raise ValueError(f"{name} has shape {shape}, but {advice}")
    rows, cols, channels = shape[1:] if settings.rpn.layout == "nhwc" else (*shape[2:], shape[1])
    per_cell = len(rules.grid_rule.base)
    if channels != (wanted := per_cell * (1 if settings.rpn.scores == "logits" else 2)):
        need = f"{per_cell} anchors per cell need {wanted} channels, in layout {settings.rpn.layout}"
        raise ValueError(f"{name} has shape {shape}, but {need}")
    return rows, cols


def annotations(
    gt_boxes: AnyArray, gt_ishard: AnyArray, dontcare_areas: AnyArray
) -> tuple[Array, dict[str, Any]]:
    """The (G, 5) boxes and classes, and the keywords `difficult` and `dontcare` for a batch of one."""
    gt, flags, areas = (
        to_numpy(() if each is None else each) for each in (gt_boxes, gt_ishard, dontcare_areas)
    )
    gt = rows_of(gt.astype(np.float32), "gt_boxes", 5)
    if flags.size not in (0, len(gt)):
        raise ValueError(f"gt_ishard has {flags.size} flags for {len(gt)} objects")
    return gt, {
        "difficult": [flags.ravel()] if flags.size else None,
        "dontcare": [rows_of(areas, "dontcare_areas", 4, or_more=True)] if areas.size else None,
    }


def image_seed(seed: int | None) -> Array:
    """Without a seed, NumPy's global state decides, as it does in the original."""
    if seed is None:
        return np.array([np.random.random() * 2**53], np.uint64)  # noqa: NPY002
    return np.random.SeedSequence(operator.index(seed)).generate_state(1, np.uint64)


def with_batch_index(boxes: Array) -> Array:
    """(R, 5) rows of 0, x1, y1, x2, y2."""
    rows = np.zeros((len(boxes), 5), np.float32)
    # As one item a row: NumPy is five times slower at copying short rows.
    rows[:, 1:].view("V16")[:] = np.ascontiguousarray(boxes, np.float32).view("V16")
    return rows
