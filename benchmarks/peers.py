"""torchvision's own classes, set up to do the work of `ops` as fast as they honestly can."""

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, concat_box_prediction_layers

from rpnprep import ops
from rpnprep.support.arrays import Array


class Torchvision:
    def __init__(self, rules: ops.Rules) -> None:
        anchors = rules.settings.anchor_targets
        rois = rules.settings.roi_targets
        before, after = rules.settings.proposals.limits
        matching = anchors.fg_threshold, anchors.bg_threshold, anchors.batch_size, anchors.fg_fraction
        limits = {"training": before}, {"training": after}, rules.settings.proposals.nms_threshold
        self.rpn = RegionProposalNetwork(None, None, *matching, *limits)
        matching = rois.fg_threshold, rois.bg_range[1], rois.batch_size, rois.fg_fraction
        self.heads = RoIHeads(None, None, None, *matching, rois.coder_weights, 0, 0, 0)

    def anchor_targets(self, anchors: Tensor, boxes: Tensor, dense: bool = False) -> tuple[Tensor, ...]:
        """One image's labels before sampling, deltas, and the two masks of the sample.

        torchvision encodes every anchor. Unless `dense` asks for that, this encodes only the foreground.
        """
        (labels,), (matched,) = self.rpn.assign_targets_to_anchors([anchors], [{"boxes": boxes}])
        wanted = slice(None) if dense else torch.where(labels == 1)[0]
        deltas = self.rpn.box_coder.encode_single(matched[wanted], anchors[wanted])
        (fg,), (bg,) = self.rpn.fg_bg_sampler([labels])
        return labels, deltas, fg, bg

    def proposals(
        self, anchors: Tensor, logits: list[Tensor], deltas: list[Tensor], sizes: list[tuple[int, int]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What `RegionProposalNetwork.forward` does after its head, for a batch."""
        counts = [level[0].numel() for level in logits]
        scores, flat = concat_box_prediction_layers(logits, deltas)
        boxes = self.rpn.box_coder.decode(flat, [anchors] * len(sizes)).view(len(sizes), -1, 4)
        return self.rpn.filter_proposals(boxes, scores, sizes, counts)

    def roi_targets(
        self, proposals: list[Tensor], boxes: list[Tensor], classes: list[Tensor]
    ) -> tuple[list[Tensor], ...]:
        """A batch's sampled RoIs, and their objects, labels and deltas."""
        targets = [{"boxes": own, "labels": labels} for own, labels in zip(boxes, classes, strict=True)]
        return self.heads.select_training_samples(proposals, targets)


def check_proposals(boxes: Array, scores: Array, their_boxes: Array, their_scores: Array) -> None:
    """Equal, up to the order of equal scores, which also decides who is last in."""
    np.testing.assert_allclose(scores, their_scores, rtol=1e-5, atol=1e-7)
    for row in np.flatnonzero(np.abs(boxes - their_boxes).max(axis=1, initial=0) > 1e-2):
        tied = np.isclose(their_scores, scores[row], rtol=1e-6, atol=0)
        assert tied[-1] or (np.abs(their_boxes[tied] - boxes[row]).max(axis=1) <= 1e-2).any(), (
            f"proposal {row}"
        )
