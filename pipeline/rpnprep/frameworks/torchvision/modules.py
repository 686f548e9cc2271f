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
from rpnprep.frameworks.rpn import STORED, sample_anchors, torch_seed
from rpnprep.model_settings.reading import Shapes
from rpnprep.model_settings.torchvision import (
    PRESET,
    anchor_shapes,
    require_parts,
    roi_settings,
    rpn_settings,
)

# These two are constants in torchvision.
SMOOTH_L1_BETA = 1 / 9
MIN_DETECTION_SIDE = 1e-2

Targets = Sequence[dict[str, Any]]


def attach_to(model: Any, stored_proposals: bool) -> None:
    require_parts(model)
    ops.rules(PRESET, roi_settings(model.roi_heads))
    if stored_proposals:
        model.rpn = StoredProposals()
    else:
        shapes = anchor_shapes(model.rpn)
        ops.rules(PRESET, rpn_settings(model.rpn))
        model.rpn.anchor_shapes = shapes
        model.rpn.__class__ = AttachedRpn
    model.roi_heads.__class__ = AttachedRoiHeads


class AttachedRpn(RegionProposalNetwork):
    anchor_shapes: Shapes

    def forward(
        self, images: Any, features: dict[str, Tensor], targets: Targets | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        logits, deltas = self.head(list(features.values()))
        canvas = images.tensors.shape[-2:]
        cells = [level.shape[-2:] for level in logits]
        settings = rpn_settings(self) | {
            # torchvision steps its anchors by canvas // grid, so a stride only has to fit the grid roughly.
            "anchors.strides": [max(round(max(canvas) / max(grid)), 1) for grid in cells],
            "anchors.shapes": self.anchor_shapes,
            "proposals.mode": "train" if self.training else "test",
        }
        rules = ops.rules(PRESET, settings)
        proposals, _ = ops.proposals(
            logits, deltas, images.image_sizes, rules, canvas=canvas, feature_sizes=cells
        )
        proposals = [boxes.to(images.tensors.dtype) for boxes in proposals]
        if not self.training:
            return proposals, {}
        if targets is None:
            raise ValueError("a model in training mode needs targets")
        boxes, stored = [target["boxes"] for target in targets], [target.get(STORED) for target in targets]
        sample = sample_anchors(logits, deltas, boxes, images.image_sizes, stored, rules, canvas)
        errors = functional.smooth_l1_loss(
            sample.deltas, sample.wanted, beta=SMOOTH_L1_BETA, reduction="none"
        )
        return proposals, {
            "loss_objectness": functional.binary_cross_entropy_with_logits(
                sample.logits, sample.labels.float()
            ),
            "loss_rpn_box_reg": errors[sample.labels == 1].sum() / len(sample.labels),
        }


class StoredProposals(torch.nn.Module):
    """In the RPN's place, it makes the model a Fast R-CNN."""

    def forward(
        self, images: Any, features: Any, targets: Targets | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        if targets is None or not all(STORED in target for target in targets):
            raise ValueError(
                "stored proposals come with the data set's targets: pass those, in eval mode too"
            )
        proposals = []
        for target, (height, width) in zip(targets, images.image_sizes, strict=True):
            record = target[STORED].record
            if not record.has_proposals:
                raise ValueError(f"{record!r} has no proposals; dataset(proposals=True) leaves such out")
            given = target["boxes"]
            scale = given.new_tensor([width / record.resized_width, height / record.resized_height] * 2)
            objects = given.new_tensor(record.gt_boxes) * scale
            if objects.shape != given.shape or not torch.allclose(objects, given, atol=0.5):
                raise ValueError(
                    f"the objects of image {record.image_id} were moved after the data set gave them, "
                    "but its stored proposals were not"
                )
            proposals.append(given.new_tensor(record.proposals()[0]) * scale)
        return proposals, {}


class AttachedRoiHeads(RoIHeads):
    def select_training_samples(
        self, proposals: list[Tensor], targets: Targets | None
    ) -> tuple[list[Tensor], ...]:
        self.check_targets(targets)
        boxes, classes = ([target[name] for target in targets or ()] for name in ("boxes", "labels"))
        samples = ops.roi_targets(
            proposals, boxes, classes, ops.rules(PRESET, roi_settings(self)), seed=torch_seed()
        ).sampled()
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
        rules = ops.rules(PRESET, roi_settings(self))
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
