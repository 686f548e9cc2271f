"""torchvision's RPN and RoI heads, with their geometry done by `ops`.

Thresholds and limits are read at every call, so that a later change to the model takes effect.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import clip_boxes_to_image

from rpnprep import ops
from rpnprep.frameworks.torchvision.settings import (
    Shapes,
    anchor_shapes,
    require,
    require_plain,
    roi_rules,
    rpn_rules,
)

# These two are constants in torchvision.
SMOOTH_L1_BETA = 1 / 9
MIN_DETECTION_SIDE = 1e-2

Targets = Sequence[dict[str, Tensor]]


def attach_to(model: Any) -> None:
    require(
        hasattr(model, "rpn") and hasattr(model, "roi_heads"),
        f"a {type(model).__name__} has no rpn and roi_heads",
    )
    require_plain(model.rpn, (RegionProposalNetwork, AttachedRpn), "rpn")
    require_plain(model.roi_heads, (RoIHeads, AttachedRoiHeads), "roi_heads")
    shapes = anchor_shapes(model.rpn)
    rpn_rules(model.rpn, shapes, [1] * len(shapes))
    roi_rules(model.roi_heads)
    model.rpn.anchor_shapes = shapes
    model.rpn.__class__ = AttachedRpn
    model.roi_heads.__class__ = AttachedRoiHeads


def _seed() -> int:
    """From torch's generator, so that `torch.manual_seed` still makes a training run repeatable."""
    return int(torch.randint(2**62, (), device="cpu"))


class AttachedRpn(RegionProposalNetwork):
    anchor_shapes: Shapes

    def forward(
        self, images: Any, features: dict[str, Tensor], targets: Targets | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        logits, deltas = self.head(list(features.values()))
        canvas = images.tensors.shape[-2:]
        grids = [level.shape[-2:] for level in logits]
        # torchvision steps its anchors by canvas // grid, so a stride only has to fit the grid roughly.
        rules = rpn_rules(
            self, self.anchor_shapes, [max(round(max(canvas) / max(grid)), 1) for grid in grids]
        )
        batch = {"canvas": canvas, "feature_sizes": grids}

        proposals, scores = ops.proposals(logits, deltas, images.image_sizes, rules, **batch)
        if self.score_thresh > 0:  # a lower score never suppresses a higher, so this may come after NMS
            proposals = [
                boxes[own >= self.score_thresh] for boxes, own in zip(proposals, scores, strict=True)
            ]
        proposals = [boxes.to(images.tensors.dtype) for boxes in proposals]
        if not self.training:
            return proposals, {}
        if targets is None:
            raise ValueError("a model in training mode needs targets")
        boxes = [target["boxes"] for target in targets]
        samples = ops.anchor_targets(boxes, images.image_sizes, rules, seed=_seed(), **batch).sampled()
        return proposals, _rpn_losses(logits, deltas, samples)


def _rpn_losses(
    logits: list[Tensor], deltas: list[Tensor], samples: list[ops.SampledAnchors]
) -> dict[str, Tensor]:
    index, labels, wanted, _ = (torch.cat(column) for column in zip(*samples, strict=True))
    image = torch.cat([torch.full_like(sample.index, number) for number, sample in enumerate(samples)])
    predicted_logits, predicted_deltas = _at_anchors(logits, deltas, image.long(), index.long())
    errors = functional.smooth_l1_loss(predicted_deltas, wanted, beta=SMOOTH_L1_BETA, reduction="none")
    return {
        "loss_objectness": functional.binary_cross_entropy_with_logits(predicted_logits, labels.float()),
        "loss_rpn_box_reg": errors[labels == 1].sum() / len(labels),
    }


def _at_anchors(
    logits: list[Tensor], deltas: list[Tensor], image: Tensor, index: Tensor
) -> tuple[Tensor, Tensor]:
    """The float32 (S,) logits and (S, 4) deltas of some anchors, without rearranging the whole maps."""
    rows_of_level, own_logits, own_deltas = [], [], []
    first = 0
    for level_logits, level_deltas in zip(logits, deltas, strict=True):
        _, per_cell, rows, cols = level_logits.shape
        own = ((index >= first) & (index < first + rows * cols * per_cell)).nonzero()[:, 0]
        within = index[own] - first
        cell = within // per_cell
        number, shape, row, col = image[own], within % per_cell, cell // cols, cell % cols
        rows_of_level.append(own)
        own_logits.append(level_logits[number, shape, row, col])
        own_deltas.append(level_deltas.unflatten(1, (per_cell, 4))[number, shape, :, row, col])
        first += rows * cols * per_cell
    order = torch.cat(rows_of_level).argsort()
    return torch.cat(own_logits)[order].float(), torch.cat(own_deltas)[order].float()


class AttachedRoiHeads(RoIHeads):
    def select_training_samples(
        self, proposals: list[Tensor], targets: Targets | None
    ) -> tuple[list[Tensor], ...]:
        self.check_targets(targets)
        boxes, classes = ([target[name] for target in targets or ()] for name in ("boxes", "labels"))
        samples = ops.roi_targets(proposals, boxes, classes, roi_rules(self), seed=_seed()).sampled()
        return (
            [sample.rois.to(proposals[0].dtype) for sample in samples],
            [sample.gt.clamp(min=0).long() for sample in samples],
            [sample.labels.long() for sample in samples],
            [sample.deltas for sample in samples],
        )

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], ...]:
        """Only the pairs of a proposal and a class that pass the score threshold are decoded."""
        rules = roi_rules(self)
        counts = [len(each) for each in proposals]
        per_image = class_logits.softmax(-1).split(counts), box_regression.unflatten(1, (-1, 4)).split(counts)
        detections = []
        for rois, size, probabilities, deltas in zip(proposals, image_shapes, *per_image, strict=True):
            roi, label = (probabilities[:, 1:] > self.score_thresh).nonzero().unbind(1)
            label = label + 1
            boxes = clip_boxes_to_image(ops.decode(rois[roi], deltas[roi, label], rules, rois=True), size)
            large = (boxes[:, 2:] - boxes[:, :2] >= MIN_DETECTION_SIDE).all(dim=1)
            boxes = boxes[large].to(rois.dtype)
            roi, label = roi[large], label[large]
            scores = probabilities[roi, label]
            keep = ops.nms(boxes, scores, self.nms_thresh, groups=label, limit=self.detections_per_img)
            detections.append((boxes[keep], scores[keep], label[keep]))
        return tuple(map(list, zip(*detections, strict=True)))
