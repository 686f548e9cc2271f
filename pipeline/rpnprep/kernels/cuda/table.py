"""The CUDA side of `interface.Kernels`."""

from rpnprep.kernels.cuda import anchors, boxes, nms, proposals, rois
from rpnprep.kernels.cuda.memory import reporting_memory_errors


class CudaKernels:
    overlaps = staticmethod(reporting_memory_errors(boxes.overlaps))
    encode = staticmethod(reporting_memory_errors(boxes.encode))
    decode = staticmethod(reporting_memory_errors(boxes.decode))
    nms = staticmethod(reporting_memory_errors(nms.nms))
    match_anchors = staticmethod(reporting_memory_errors(anchors.match_anchors))
    propose = staticmethod(reporting_memory_errors(proposals.propose))
    match_rois = staticmethod(reporting_memory_errors(rois.match_rois))
