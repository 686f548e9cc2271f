"""From the layers' loose arguments to a checked job, checked arrays and a device."""

import sys
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from rpnprep.config import Job, make_job
from rpnprep.config.job import setting_names
from rpnprep.geometry.grids import image_grids
from rpnprep.kernels import all_finite, kernels_for, to_host
from rpnprep.kernels.interface import Array, DeviceArray, Grids, Kernels, Objects
from rpnprep.limits import MAX_COORDINATE, MAX_RESIZED_SIDE
from rpnprep.ragged import whole

FLOAT32 = np.dtype(np.float32)


class Device(NamedTuple):
    xp: Any  # numpy or cupy
    kernels: Kernels

    def rows(self, values: Any, name: str, columns: int, dtype: Any = FLOAT32) -> DeviceArray:
        """`values` as rows of `columns` numbers, or of any multiple of 4 if `columns` is 0."""
        array = self.xp.asarray(() if values is None else values, dtype)
        if array.ndim == 2 and (array.shape[1] == columns if columns else array.shape[1] % 4 == 0):
            return array
        if array.size == 0 and (array.ndim != 2 or columns):
            return array.reshape(0, columns or 4)
        raise ValueError(f"{name} has shape {array.shape}, not (N, {columns or '4K'})")

    def boxes(self, values: Any, name: str, columns: int = 4, dtype: Any = FLOAT32) -> DeviceArray:
        """`rows` that are finite."""
        array = self.rows(values, name, columns, dtype)
        if not all_finite(array):
            raise not_finite(name)
        return array


def not_finite(name: str) -> ValueError:
    return ValueError(f"{name} holds NaN or infinity")


def device_of(*arrays: Any) -> Device:
    """The GPU if any of these is a CuPy array."""
    cupy = sys.modules.get("cupy")
    if cupy and any(isinstance(array, cupy.ndarray) for array in arrays):
        return Device(cupy, kernels_for("cuda"))
    return _host()


@cache
def _host() -> Device:
    return Device(np, kernels_for("cpu"))


def job_for(sections: tuple[str, ...], settings: dict[str, Any]) -> Job:
    """The job that keyword settings describe. A name is looked for in `sections`, in order."""
    return _job(sections, tuple([(name, _hashable(value)) for name, value in settings.items()]))


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_hashable, value))
    return _hashable(value.tolist()) if hasattr(value, "tolist") else value


@lru_cache(maxsize=256)
def _job(sections: tuple[str, ...], settings: tuple[tuple[str, Any], ...]) -> Job:
    known, dotted = setting_names(), {}
    for name, value in settings:
        keys = [key for key in ("preset",) if key == name] + [f"{section}.{name}" for section in sections]
        key = next((key for key in keys if key in known), None)
        if key is None:
            raise TypeError(
                f"unexpected keyword {name!r}; the settings of {', '.join(sections)} are accepted"
            )
        dotted[key] = value
    return make_job(dotted)


def image_info(im_info: Any) -> tuple[int, int, float]:
    """Height, width and scale."""
    values = to_host(im_info).ravel().tolist()
    if len(values) != 3:
        raise ValueError(f"im_info must be [[height, width, scale]] of one image, not {values}")
    height, width, scale = values
    if (
        not all(0 < side <= MAX_RESIZED_SIDE and side % 1 == 0 for side in (height, width))
        or not 0 < scale < np.inf
    ):
        raise ValueError(f"im_info {values} needs whole sides up to {MAX_RESIZED_SIDE}, and a positive scale")
    return int(height), int(width), scale


def map_grids(scores: Any, name: str, height: int, width: int, job: Job) -> Grids:
    """The anchors on the grid of a score map, whatever its size."""
    shape = tuple(scores.shape)
    if len(shape) != 4 or shape[0] != 1 or len(job.anchors.strides) != 1:
        raise ValueError(f"{name} has shape {shape}; the layers take one level of one image")
    rows, cols, channels = shape[1:] if job.rpn.layout == "nhwc" else (*shape[2:], shape[1])
    grids = image_grids(job, height, width, (rows, cols))
    wanted = len(grids.base) * (1 if job.rpn.scores == "logits" else 2)
    if channels != wanted:
        need = f"{len(grids.base)} anchors a cell need {wanted} channels, in layout {job.rpn.layout}"
        raise ValueError(f"{name} has shape {shape}, but {need}")
    return grids


def one_image_objects(gt_boxes: Any, gt_ishard: Any, dontcare_areas: Any, job: Job) -> tuple[Objects, Array]:
    """The objects as the preset takes them, and their classes."""
    host = device_of()
    gt, areas = (None if each is None else to_host(each) for each in (gt_boxes, dontcare_areas))
    gt, areas = host.boxes(gt, "gt_boxes", 5), host.boxes(areas, "dontcare_areas")
    difficult = np.zeros(0, bool) if gt_ishard is None else to_host(gt_ishard).ravel() != 0
    if len(difficult) == 0:
        difficult = np.zeros(len(gt), bool)
    elif len(difficult) != len(gt):
        raise ValueError(f"gt_ishard has {len(difficult)} flags for {len(gt)} objects")
    if not (gt[:, 2:4] - gt[:, :2] > -job.boxes.inclusive).all():
        raise ValueError("gt_boxes holds a box that is inverted or has no area")
    if any(each.size and abs(each).max() > MAX_COORDINATE for each in (gt, areas)):
        raise ValueError(f"gt_boxes or dontcare_areas has a coordinate beyond {MAX_COORDINATE:,}")
    if job.boxes.difficult == "drop":
        gt, difficult = gt[~difficult], difficult[~difficult]
    if job.boxes.dontcare == "drop":
        areas = areas[:0]
    return Objects(gt[:, :4].copy(), difficult, whole(gt), areas, whole(areas)), gt[:, 4].astype(np.int32)


def draw_key(seed: int | None) -> Array:
    """Without a seed, NumPy's global state decides, as it does in the original."""
    if seed is None:
        return np.array([np.random.random() * 2**53], np.uint64)  # noqa: NPY002
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)
