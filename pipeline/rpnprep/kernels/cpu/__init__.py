"""The kernels in Numba."""

from rpnprep.kernels.cpu import anchors, boxes, coder, nms, proposals, rois


class CpuKernels:
    overlaps = staticmethod(boxes.overlaps)
    encode = staticmethod(coder.encode)
    decode = staticmethod(coder.decode)
    nms = staticmethod(nms.nms)
    match_anchors = staticmethod(anchors.match_anchors)
    propose = staticmethod(proposals.propose)
    match_rois = staticmethod(rois.match_rois)
