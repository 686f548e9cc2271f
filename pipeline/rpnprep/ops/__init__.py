"""Faster R-CNN's three layers and NMS, over a padded batch, on any number of levels.

    rules = ops.rules("torchvision", {"anchor_targets.fg_threshold": 0.6})
    targets = ops.anchor_targets(boxes, image_sizes, rules, canvas=(H, W), seed=0)
    proposals, scores = ops.proposals(scores, deltas, image_sizes, rules, canvas=(H, W))
    rois = ops.roi_targets(proposals, boxes, classes, rules, seed=0)

NumPy, CuPy or torch arrays go in, and the same kind comes out, on the same device. No argument is changed.
A box is x1, y1, x2, y2 in the pixels of the network's input, and a size is (height, width).

Shape letters: N images, K anchors per image, A anchors per cell, G ground-truth objects, D don't-care
areas, P proposals, S sampled anchors, R sampled RoIs, C classes with the background.

Each module has a public function that checks its arguments, and below it the steps on concatenated NumPy
arrays, which the rest of the package calls directly.
"""

from rpnprep.ops.anchor_targets import (
    AnchorTargets,
    DenseAnchorTargets,
    FlatAnchorSample,
    SampledAnchors,
    SparseAnchorLabels,
    anchor_targets,
    anchors,
)
from rpnprep.ops.boxes import decode, encode, overlaps
from rpnprep.ops.nms import nms
from rpnprep.ops.proposals import proposals
from rpnprep.ops.roi_targets import DenseRoiTargets, RoiTargets, SampledRois, roi_targets
from rpnprep.ops.rules import Rules, rules

__all__ = [
    "AnchorTargets",
    "DenseAnchorTargets",
    "DenseRoiTargets",
    "FlatAnchorSample",
    "RoiTargets",
    "Rules",
    "SampledAnchors",
    "SampledRois",
    "SparseAnchorLabels",
    "anchor_targets",
    "anchors",
    "decode",
    "encode",
    "nms",
    "overlaps",
    "proposals",
    "roi_targets",
    "rules",
]
