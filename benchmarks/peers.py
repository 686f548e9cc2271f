"""torchvision's own classes, set up to do a job's work as fast as they honestly can."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, concat_box_prediction_layers

from benchmarks.inputs import Outputs
from rpnprep.config import Job
from rpnprep.geometry.variants import Variants
from rpnprep.kernels.interface import Grids
from rpnprep.ops.grids import list_anchors
from rpnprep.support.arrays import Array


class Image(NamedTuple):
    """One image's inputs, as tensors. Its anchors are made beforehand, as a cache would hold them."""

    size: tuple[int, int]
    anchors: Tensor
    boxes: Tensor
    labels: Tensor


def as_tensors(variants: Variants, grids: Grids, device: str = "cpu") -> list[Image]:
    images, anchors = [], {}
    for n, (height, width) in enumerate(variants.resized.tolist()):
        if (height, width) not in anchors:
            anchors[height, width] = torch.tensor(list_anchors(grids, n), device=device)
        own = slice(*variants.ground_truth.offsets[n : n + 2])
        boxes = torch.tensor(variants.ground_truth.boxes[own], device=device)
        labels = torch.tensor(variants.classes[own], dtype=torch.int64, device=device)
        images.append(Image((height, width), anchors[height, width], boxes, labels))
    return images


def channels_first(outputs: Outputs, job: Job, device: str = "cpu") -> tuple[list[Tensor], list[Tensor]]:
    """One image's maps as torchvision's head gives them: logits, then deltas."""
    if job.rpn.scores == "pairs":
        clipped = [(scores[..., 1::2].clip(1e-30, 1 - 1e-7), deltas) for scores, deltas in outputs]
        outputs = [(np.log(scores / (1 - scores)), deltas) for scores, deltas in clipped]
    axes = (0, 3, 1, 2) if job.rpn.layout == "nhwc" else (0, 1, 2, 3)
    tensors = [
        [torch.tensor(each.transpose(axes).copy(), device=device) for each in pair] for pair in outputs
    ]
    return [pair[0] for pair in tensors], [pair[1] for pair in tensors]


class Torchvision:
    def __init__(self, job: Job) -> None:
        anchors, rois, (before, after) = job.anchor_targets, job.roi_targets, job.proposals.limits
        matching = anchors.fg_threshold, anchors.bg_threshold, anchors.batch_size, anchors.fg_fraction
        limits = {"training": before}, {"training": after}, job.proposals.nms_threshold
        self.rpn = RegionProposalNetwork(None, None, *matching, *limits)
        matching = rois.fg_threshold, rois.bg_range[1], rois.batch_size, rois.fg_fraction
        self.heads = RoIHeads(None, None, None, *matching, rois.coder_weights, 0, 0, 0)

    def anchor_targets(self, image: Image, dense: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Labels before sampling, deltas, and the two masks of the draw.

        torchvision encodes every anchor. Unless `dense` asks for that, this encodes only the foreground.
        """
        (labels,), (matched,) = self.rpn.assign_targets_to_anchors([image.anchors], [{"boxes": image.boxes}])
        wanted = slice(None) if dense else torch.where(labels == 1)[0]
        deltas = self.rpn.box_coder.encode_single(matched[wanted], image.anchors[wanted])
        (fg,), (bg,) = self.rpn.fg_bg_sampler([labels])
        return labels, deltas, fg, bg

    def proposals(self, image: Image, logits: list[Tensor], deltas: list[Tensor]) -> tuple[Tensor, Tensor]:
        """What `RegionProposalNetwork.forward` does after its head."""
        counts = [level.numel() for level in logits]
        scores, flat = concat_box_prediction_layers(logits, deltas)
        boxes = self.rpn.box_coder.decode(flat, [image.anchors]).view(1, -1, 4)
        (kept,), (probabilities,) = self.rpn.filter_proposals(boxes, scores, [image.size], counts)
        return kept, probabilities

    def roi_targets(self, image: Image, proposals: Tensor) -> tuple[Tensor, ...]:
        """The drawn RoIs, and their objects, labels and deltas."""
        drawn = self.heads.select_training_samples(
            [proposals], [{"boxes": image.boxes, "labels": image.labels}]
        )
        return tuple(each[0] for each in drawn)


def check_anchor_targets(
    labels: Tensor, deltas: Tensor, fg: Array, ignored: Array, our_deltas: Array
) -> None:
    np.testing.assert_array_equal(fg, torch.where(labels == 1)[0].cpu())
    np.testing.assert_array_equal(ignored, torch.where(labels == -1)[0].cpu())
    np.testing.assert_allclose(our_deltas, deltas.cpu(), rtol=0, atol=1e-5)


def check_proposals(boxes: Array, scores: Array, their_boxes: Array, their_scores: Array) -> None:
    """Equal, up to the order of equal scores, which also decides who is last in."""
    np.testing.assert_allclose(scores, their_scores, rtol=1e-5, atol=1e-7)
    for row in np.flatnonzero(np.abs(boxes - their_boxes).max(axis=1, initial=0) > 1e-2):
        tied = np.isclose(their_scores, scores[row], rtol=1e-6, atol=0)
        assert tied[-1] or (np.abs(their_boxes[tied] - boxes[row]).max(axis=1) <= 1e-2).any(), (
            f"proposal {row}"
        )
