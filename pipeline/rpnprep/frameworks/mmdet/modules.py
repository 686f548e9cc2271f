"""MMDetection's RPN head, RoI heads and RoI sampler, with their geometry done by `ops`."""

from typing import Any

import torch
from mmdet.models import CascadeRoIHead, RPNHead, StandardRoIHead
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner, RandomSampler, SamplingResult
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from rpnprep import ops
from rpnprep.frameworks.detections import best_detections
from rpnprep.frameworks.rpn import STORED, sample_anchors, torch_seed
from rpnprep.model_settings import mmdet as reading
from rpnprep.model_settings.mmdet import PRESET
from rpnprep.model_settings.reading import Keys, Shapes, require

Metas = list[dict[str, Any]]


def attach_to(model: Any) -> None:
    reading.require_parts(model)
    stages = reading.roi_stages(model)
    for stage in stages:
        ops.rules(PRESET, reading.roi_settings(*stage))
    if reading.has_rpn(model):
        rpn = model.rpn_head
        shapes = reading.anchor_shapes(rpn)
        for cfg in rpn.test_cfg, (model.train_cfg or {}).get("rpn_proposal", rpn.test_cfg):
            ops.rules(PRESET, reading.anchor_settings(rpn) | reading.proposal_settings(cfg, "train"))
        rpn.anchor_shapes = shapes
        rpn.pad_to = getattr(model.data_preprocessor, "pad_size_divisor", 1)
        rpn.__class__ = AttachedRpnHead
    for assigner, sampler in stages:
        assigner.__class__ = DeferredAssigner
        sampler.__class__ = AttachedSampler
    if (head := getattr(model, "roi_head", None)) is not None:
        head.__class__ = AttachedCascadeHead if isinstance(head, CascadeRoIHead) else AttachedStandardHead


class AttachedRpnHead(RPNHead):
    anchor_shapes: Shapes
    pad_to: int

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: Metas,
        batch_gt_instances_ignore: Any = None,
    ) -> dict[str, Tensor]:
        rules = self._rules({})
        sizes, canvas = _sizes(batch_img_metas)
        for size, meta in zip(sizes, batch_img_metas, strict=True):
            padded = all(
                0 <= outer - inner < self.pad_to
                for outer, inner in zip(meta["pad_shape"][:2], size, strict=True)
            )
            require(padded, "an image's pad_shape is not its img_shape, padded to the pad_size_divisor")
        boxes = [get_box_tensor(each.bboxes) for each in batch_gt_instances]
        sample = sample_anchors(
            cls_scores,
            bbox_preds,
            boxes,
            sizes,
            [meta.get(STORED) for meta in batch_img_metas],
            rules,
            canvas,
        )

        fg = sample.labels == 1
        # Each image counts at least one anchor of either kind.
        count = int(torch.bincount(2 * sample.image + fg, minlength=2 * len(boxes)).clamp(min=1).sum())
        predicted, wanted = sample.deltas, sample.wanted
        if self.reg_decoded_bbox:
            levels = self.prior_generator.grid_priors(
                [level.shape[-2:] for level in cls_scores], device=fg.device
            )
            anchors = torch.cat(list(map(get_box_tensor, levels)))[sample.index]
            predicted, wanted = (
                get_box_tensor(self.bbox_coder.decode(anchors, predicted)),
                ops.decode(anchors, wanted, rules),
            )
        return {
            "loss_rpn_cls": self.loss_cls(
                sample.logits[:, None], (~fg).long(), torch.ones_like(sample.logits), avg_factor=count
            ),
            "loss_rpn_bbox": self.loss_bbox(
                predicted, wanted, fg[:, None].expand(-1, 4).float(), avg_factor=count
            ),
        }

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        *,
        batch_img_metas: Metas,
        cfg: Any = None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        if rescale:  # it then suppresses in original pixels, which rounds differently
            return super().predict_by_feat(
                cls_scores, bbox_preds, batch_img_metas=batch_img_metas, cfg=cfg, rescale=True
            )
        rules = self._rules(reading.proposal_settings(cfg or self.test_cfg, "train"))
        sizes, canvas = _sizes(batch_img_metas)
        found = ops.proposals(
            cls_scores,
            bbox_preds,
            sizes,
            rules,
            canvas=canvas,
            feature_sizes=[level.shape[-2:] for level in cls_scores],
        )
        return [
            InstanceData(bboxes=boxes, scores=scores, labels=torch.zeros_like(scores, dtype=torch.long))
            for boxes, scores in zip(*found, strict=True)
        ]

    def _rules(self, more: Keys) -> ops.Rules:
        return ops.rules(
            PRESET,
            reading.anchor_settings(self)
            | {"anchors.shapes": self.anchor_shapes, "image.pad_to": self.pad_to}
            | more,
        )


def _sizes(metas: Metas) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Each image's, and the canvas."""
    return [meta["img_shape"][:2] for meta in metas], metas[0]["batch_input_shape"]


class DeferredAssigner(MaxIoUAssigner):
    """`ops` matches and samples in one call, so the sampler gets the assigner in place of its result."""

    def assign(self, *instances: Any, **options: Any) -> "DeferredAssigner":
        return self


class AttachedSampler(RandomSampler):
    def sample(
        self,
        assigner: DeferredAssigner,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        **options: Any,
    ) -> SamplingResult:
        proposals, objects = get_box_tensor(pred_instances.priors), get_box_tensor(gt_instances.bboxes)
        rules = ops.rules(PRESET, reading.roi_settings(assigner, self))
        # An added object has the score 1, which then tells it from the proposals.
        (sample,) = ops.roi_targets(
            [proposals],
            [objects],
            [gt_instances.labels + 1],
            rules,
            seed=torch_seed(),
            scores=[proposals.new_zeros(len(proposals))],
        ).sampled()
        matches = AssignResult(len(objects), sample.gt.long() + 1, sample.iou, sample.labels.long() - 1)
        fg, bg = (each.nonzero()[:, 0] for each in (sample.labels > 0, sample.labels == 0))
        return SamplingResult(fg, bg, sample.rois, objects, matches, sample.scores.to(torch.uint8))


class _Detecting:
    def predict_bbox(
        self, x: Any, batch_img_metas: Metas, rpn_results_list: Any, rcnn_test_cfg: Any, rescale: bool = False
    ) -> list[InstanceData]:
        own = super().predict_bbox  # type: ignore[misc]
        if rcnn_test_cfg is None or not reading.is_plain_nms(rcnn_test_cfg.nms):
            return own(x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale=rescale)
        limit = rcnn_test_cfg.max_per_img if rcnn_test_cfg.max_per_img > 0 else None
        detections = []
        for each in own(x, batch_img_metas, rpn_results_list, None, rescale=rescale):
            boxes, scores, labels, _ = best_detections(
                each.bboxes,
                each.scores,
                rcnn_test_cfg.score_thr,
                rcnn_test_cfg.nms.iou_threshold,
                limit,
                ops.rules(PRESET),
            )
            detections.append(InstanceData(bboxes=boxes, scores=scores, labels=labels))
        return detections


class AttachedStandardHead(_Detecting, StandardRoIHead):
    pass


class AttachedCascadeHead(_Detecting, CascadeRoIHead):
    pass
