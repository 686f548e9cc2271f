"""Launch rois.cu."""

import numpy as np

from rpnprep.kernels import to_host
from rpnprep.kernels.cuda.batch import object_arrays
from rpnprep.kernels.cuda.launch import Module, spread
from rpnprep.kernels.cuda.memory import Packed, upload
from rpnprep.kernels.interface import Array, DeviceArray, Objects, RoiMatches, RoiRule


def match_rois(boxes: DeviceArray, offsets: Array, objects: Objects, rule: RoiRule) -> RoiMatches:
    grid = spread(len(offsets) - 1, np.diff(to_host(offsets)).max(initial=0))
    boxes, offsets, *rest = upload((boxes, np.float32), (offsets, np.int64), *object_arrays(objects))
    rows, gts = (len(boxes),), (len(objects.boxes),)
    out = Packed((rows, np.int8), (rows, np.int32), (rows, np.float32), (gts, np.float32))
    out.clear()
    arguments = boxes, offsets, Objects(*rest), rule, RoiMatches(*out.arrays)
    Module("rois.cu", type(rule.offset)).launch("match_rois", grid, *arguments)
    return RoiMatches(*out.download())
