"""TFFRCNN's layers, with its positional arguments and return shapes, on top of `ops`.

NumPy, CuPy or torch arrays go in, and the same kind comes out. Boxes are x1, y1, x2, y2 in the pixels of
the image that the network sees. Every function also takes, as keywords, `preset` and the settings that bear
on it, without their section: `proposal_layer(..., nms_threshold=0.6)`. An anchor stride or scale that is
not given is the preset's.
"""

from rpnprep.layers.anchor_target import anchor_target_layer
from rpnprep.layers.boxes import (
    bbox_overlaps,
    bbox_transform,
    bbox_transform_inv,
    clip_boxes,
    generate_anchors,
    nms,
)
from rpnprep.layers.proposal import proposal_layer
from rpnprep.layers.proposal_target import proposal_target_layer

__all__ = [
    "anchor_target_layer",
    "bbox_overlaps",
    "bbox_transform",
    "bbox_transform_inv",
    "clip_boxes",
    "generate_anchors",
    "nms",
    "proposal_layer",
    "proposal_target_layer",
]
