"""The RPN's loss, which aims at recall.

- A foreground anchor's box is trained by GIoU, and its score towards that overlap, so better boxes lead.
- Of an object's anchors, those whose boxes come closest count most. A large object has many, which together
  count only as the square root of their number, so that small objects are not drowned.
- Every background anchor counts, the more the higher it scores, as in the focal loss. Nothing is sampled.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from rpnprep.ops import SparseAnchorLabels
from rpnprep.ops.rules import MAX_SIZE_DELTA
from rpnprep.support.arrays import Array

BOX_WEIGHT, BACKGROUND_WEIGHT = 2, 0.25
SHARPNESS = 8  # the power of the overlap that ranks an object's anchors


def rpn_loss(logits: Tensor, deltas: Tensor, labels: Sequence[SparseAnchorLabels]) -> Tensor:
    """Of (N, K) logits and (N, K, 4) deltas, against each image's NumPy labels, with coder weights of 1."""

    def joined(arrays: Iterable[Array]) -> Tensor:
        return torch.from_numpy(np.concatenate(list(arrays))).to(logits.device)

    images, anchors = map(np.int64, logits.shape)
    fg = joined(image * anchors + own.fg_index.astype(np.int64) for image, own in enumerate(labels))
    ignored = joined(image * anchors + own.ignore_index.astype(np.int64) for image, own in enumerate(labels))
    objects, owner = joined(own.fg_gt * images + image for image, own in enumerate(labels)).unique(
        return_inverse=True
    )
    errors = generalized_box_iou_loss(
        _boxes(deltas.flatten(0, 1)[fg]), _boxes(joined(own.fg_deltas for own in labels))
    )
    overlap = (1 - errors.detach()).clamp(min=0.01)

    merit = overlap**SHARPNESS
    total, best = (
        merit.new_zeros(len(objects)).scatter_reduce_(0, owner, merit, how)[owner] for how in ("sum", "amax")
    )
    share = merit / (total * best).sqrt()
    scores = logits.flatten()
    weights = BACKGROUND_WEIGHT * scores.detach().sigmoid().square()
    weights[ignored] = 0
    weights[fg] = share
    wanted = torch.zeros_like(scores).index_put_((fg,), overlap)
    score_loss = functional.binary_cross_entropy_with_logits(scores, wanted, weights, reduction="sum")
    return (score_loss + BOX_WEIGHT * (share * errors).sum()) / share.sum().clamp(min=1)


def _boxes(deltas: Tensor) -> Tensor:
    """In units of their own anchors' sides, which changes no overlap."""
    half = deltas[:, 2:].clamp(max=MAX_SIZE_DELTA).exp() / 2
    return torch.cat([deltas[:, :2] - half, deltas[:, :2] + half], 1)
