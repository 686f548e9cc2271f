"""Launch rois.cu."""

import numpy as np

from rpnprep.kernels.cuda.batch import ground_truth_arrays
from rpnprep.kernels.cuda.launch import Module, grid_for
from rpnprep.kernels.cuda.memory import Packed, upload
from rpnprep.kernels.interface import GroundTruth, RoiMatches, RoiRule
from rpnprep.support.arrays import Array, DeviceArray, to_host


def match_rois(boxes: DeviceArray, offsets: Array, ground_truth: GroundTruth, rule: RoiRule) -> RoiMatches:
    grid = grid_for(len(offsets) - 1, np.diff(to_host(offsets)).max(initial=0))
    boxes, offsets, *rest = upload(
        (boxes, np.float32), (offsets, np.int64), *ground_truth_arrays(ground_truth)
    )
    rows, gts = (len(boxes),), (len(ground_truth.boxes),)
    out = Packed((rows, np.int8), (rows, np.int32), (rows, np.float32), (gts, np.float32))
    out.clear()
    arguments = boxes, offsets, GroundTruth(*rest), rule, RoiMatches(*out.arrays)
    Module("rois.cu", type(rule.offset)).launch("match_rois", grid, *arguments)
    return RoiMatches(*out.download())
