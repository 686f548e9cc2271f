"""A small problem that a GPU must get right before it is given real work."""

import numpy as np

from rpnprep.errors import RpnprepError
from rpnprep.kernels.interface import Kernels
from rpnprep.support.arrays import to_host

ADVICE = "check the driver and CuPy with `make gpu-check`, or use --device cpu"


def check(kernels: Kernels) -> None:
    """Raises RpnprepError, unless IoU is exact and NMS, with its sort, barriers and votes, is right."""
    # A row of boxes, of which each overlaps its neighbours by more than a half, and no others by as much.
    places = np.arange(100, dtype=np.float32)
    boxes = (np.outer(places, [0.3, 0, 0.3, 0]) + np.array([0, 0, 1.1, 0.7])).astype(np.float32)
    sides, shared = boxes[:, 2:] - boxes[:, :2], boxes[0, 2:] - boxes[:, :2]
    areas = sides.prod(axis=1)
    shared = shared.clip(min=0).prod(axis=1)

    try:
        overlaps = kernels.overlaps(boxes, boxes[:1], np.float32(0)).get()[:, 0]
        kept = to_host(kernels.nms(boxes, places, None, 0.5, 0.0, len(boxes)))
    except (MemoryError, RpnprepError):
        raise
    except Exception as error:  # CuPy's compiler, driver and runtime errors share no narrower base
        raise RpnprepError(f"the CUDA kernels could not run: {error}; {ADVICE}") from error

    if not np.array_equal(overlaps, shared / (areas + areas[0] - shared)):
        raise RpnprepError(f"the GPU gave a wrong IoU for a known problem; {ADVICE}")
    if not np.array_equal(kept, places[::-2]):
        raise RpnprepError(f"the GPU kept the wrong boxes for a known NMS problem; {ADVICE}")
