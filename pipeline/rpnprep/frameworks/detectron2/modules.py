"""Detectron2's RPN, RoI heads and box predictor, with their geometry done by `ops`."""

from typing import Any

import torch
from detectron2.modeling.proposal_generator.rpn import RPN
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, Res5ROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from rpnprep import ops
from rpnprep.frameworks.detections import best_detections
from rpnprep.frameworks.rpn import STORED, RpnSample, sample_anchors, torch_seed
from rpnprep.model_settings.detectron2 import PRESET, anchor_shapes, require_parts, roi_settings, rpn_settings
from rpnprep.model_settings.reading import Shapes


def attach_to(model: Any) -> None:
    require_parts(model)
    rpn, heads = model.proposal_generator, getattr(model, "roi_heads", None)
    if heads is not None:
        ops.rules(PRESET, roi_settings(heads))
    if rpn is not None:
        shapes = anchor_shapes(rpn)
        ops.rules(PRESET, rpn_settings(rpn))
        rpn.anchor_shapes = shapes
        rpn.__class__ = AttachedRpn
    if heads is not None:
        heads.__class__ = ATTACHED_HEADS.get(type(heads), type(heads))
        if type(heads.box_predictor) is FastRCNNOutputLayers:  # any other chooses its detections itself
            heads.box_predictor.__class__ = AttachedOutputLayers


class AttachedRpn(RPN):
    anchor_shapes: Shapes

    def forward(
        self, images: Any, features: dict[str, Tensor], gt_instances: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        levels = [features[name] for name in self.in_features]
        logits, deltas = self.rpn_head(levels)
        canvas, sizes = images.tensor.shape[-2:], images.image_sizes
        settings = {
            "anchors.shapes": self.anchor_shapes,
            "proposals.mode": "train" if self.training else "test",
        }
        rules = ops.rules(PRESET, rpn_settings(self) | settings)
        found = ops.proposals(
            logits, deltas, sizes, rules, canvas=canvas, feature_sizes=[level.shape[-2:] for level in logits]
        )
        proposals = [
            Instances(size, proposal_boxes=Boxes(boxes), objectness_logits=scores)
            for size, boxes, scores in zip(sizes, *found, strict=True)
        ]
        if not self.training:
            return proposals, {}
        if gt_instances is None:
            raise ValueError("a model in training mode needs instances")
        boxes = [each.gt_boxes.tensor for each in gt_instances]
        stored = [each.get_fields().get(STORED) for each in gt_instances]
        sample = sample_anchors(logits, deltas, boxes, sizes, stored, rules, canvas)
        return proposals, self._sample_losses(
            sample, Boxes.cat(self.anchor_generator(levels))[sample.index], len(boxes), rules
        )

    def _sample_losses(
        self, sample: RpnSample, anchors: Boxes, images: int, rules: ops.Rules
    ) -> dict[str, Tensor]:
        """`losses` is shown one image whose anchors are the whole batch's sample."""
        objects = ops.decode(anchors.tensor, sample.wanted, rules)
        losses = self.losses(
            [anchors], [sample.logits[None]], [sample.labels], [sample.deltas[None]], [objects]
        )
        for name, label in ("pos", 1), ("neg", 0):
            get_event_storage().put_scalar(
                f"rpn/num_{name}_anchors", int((sample.labels == label).sum()) / images
            )
        return {name: loss / images for name, loss in losses.items()}


class _Sampling:
    num_classes: int

    def label_and_sample_proposals(
        self, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        samples = ops.roi_targets(
            [each.proposal_boxes.tensor for each in proposals],
            [each.gt_boxes.tensor for each in targets],
            [each.gt_classes + 1 for each in targets],
            ops.rules(PRESET, roi_settings(self)),
            seed=torch_seed(),
            scores=[each.objectness_logits for each in proposals],
        ).sampled()
        sampled = []
        for sample, own, target in zip(samples, proposals, targets, strict=True):
            objects = sample.gt.clamp(min=0).long()
            fields = {
                name: field[objects]
                for name, field in target.get_fields().items()
                if name.startswith("gt_") and len(target)
            }
            fields["gt_classes"] = torch.where(sample.labels > 0, sample.labels - 1, self.num_classes).long()
            sampled.append(
                Instances(
                    own.image_size,
                    proposal_boxes=Boxes(sample.rois),
                    objectness_logits=sample.scores,
                    **fields,
                )
            )
        foreground = torch.cat([sample.labels for sample in samples]) > 0
        for name, counted in ("fg", foreground), ("bg", ~foreground):
            get_event_storage().put_scalar(f"roi_head/num_{name}_samples", int(counted.sum()) / len(samples))
        return sampled


class AttachedStandardHeads(_Sampling, StandardROIHeads):
    pass


class AttachedRes5Heads(_Sampling, Res5ROIHeads):
    pass


class AttachedCascadeHeads(_Sampling, CascadeROIHeads):
    pass


ATTACHED_HEADS = {
    StandardROIHeads: AttachedStandardHeads,
    Res5ROIHeads: AttachedRes5Heads,
    CascadeROIHeads: AttachedCascadeHeads,
}


class AttachedOutputLayers(FastRCNNOutputLayers):
    def inference(self, predictions: Any, proposals: list[Instances]) -> tuple[list[Instances], list[Tensor]]:
        limit = self.test_topk_per_image if self.test_topk_per_image >= 0 else None
        per_image = self.predict_boxes(predictions, proposals), self.predict_probs(predictions, proposals)
        detections, kept = [], []
        for own, boxes, scores in zip(proposals, *per_image, strict=True):
            height, width = own.image_size
            boxes = (
                boxes.float()
                .clamp(min=0)
                .minimum(boxes.new_tensor([width, height], dtype=torch.float32).repeat(boxes.shape[1] // 2))
            )
            boxes, scores, classes, rois = best_detections(
                boxes, scores, self.test_score_thresh, self.test_nms_thresh, limit, ops.rules(PRESET)
            )
            detections.append(
                Instances(own.image_size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
            )
            kept.append(rois)
        return detections, kept
