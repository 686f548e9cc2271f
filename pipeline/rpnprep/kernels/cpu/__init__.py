"""The kernels in Numba."""

from rpnprep.kernels.cpu import (
    anchors,
    boxes,
    coder,
    grids,
    maps,
    nms,
    pixels,
    proposals,
    random,
    rois,
    sample_anchors,
    sample_rois,
)


class CpuKernels:
    """`interface.Kernels`, followed by the loops that run on the host whatever the device."""

    overlaps = staticmethod(boxes.overlaps)
    encode = staticmethod(coder.encode)
    decode = staticmethod(coder.decode)
    nms = staticmethod(nms.nms)
    match_anchors = staticmethod(anchors.match_anchors)
    propose = staticmethod(proposals.propose)
    match_rois = staticmethod(rois.match_rois)

    first_bad_box = staticmethod(boxes.first_bad_box)
    are_probabilities = staticmethod(maps.are_probabilities)
    lay_grids = staticmethod(grids.lay_grids)
    list_anchors = staticmethod(grids.list_anchors)
    list_inside = staticmethod(grids.list_inside)
    border_labels = staticmethod(grids.border_labels)
    sampled_deltas = staticmethod(sample_anchors.sampled_deltas)
    sample_anchors = staticmethod(sample_anchors.sample_anchors)
    sample_rois = staticmethod(sample_rois.sample_rois)
    resize_bilinear = staticmethod(pixels.resize_bilinear)
    normalise = staticmethod(pixels.normalise)
    uniform = staticmethod(random.uniform)
