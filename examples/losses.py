"""Both stages' losses, from the targets and weights that the reader gives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rpnprep.reader import Record

BETA = 1 / 9  # where smooth L1 turns from square to linear


def rpn_loss(logits: Tensor, deltas: Tensor, record: Record, per_foreground: bool) -> tuple[Tensor, Tensor]:
    """The class and box losses of (K,) logits and (K, 4) deltas, in the order of `record.anchors()`.

    Most presets' outside weights hold the box loss's divisor. Those that are 1 on foreground do not, and
    need `per_foreground`.
    """
    index, labels, targets, outside = map(torch.from_numpy, record.anchor_sample())
    class_loss = functional.binary_cross_entropy_with_logits(logits[index], labels.float(), reduction="sum")
    errors = functional.smooth_l1_loss(deltas[index], targets, beta=BETA, reduction="none").sum(1)
    box_loss = (outside * labels * errors).sum()
    return class_loss / max(len(index), 1), box_loss / (labels.sum() + 1 if per_foreground else 1)


def head_loss(logits: Tensor, deltas: Tensor, targets: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """Those of (R, classes) logits and (R, 4 * classes) deltas, for the sample that `roi_targets` gave."""
    _, labels, wanted, inside, outside = map(torch.from_numpy, targets)
    errors = functional.smooth_l1_loss(inside * deltas, inside * wanted, beta=BETA, reduction="none")
    return functional.cross_entropy(logits, labels.long()), (outside * errors).sum(1).mean()
