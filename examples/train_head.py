"""Train a small detection head from an output's RoI targets, over a frozen backbone."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from examples.features import COARSEST, STRIDE, Extractor, Features
from examples.fit import fit
from rpnprep.reader import Reader, Record

WIDTHS, BINS, HIDDEN = (48, 128), (4, 3), 384  # at strides 16 and 32
DROPOUT = 0.3
BETA = 1 / 9  # where smooth L1 turns from square to linear
LEARNING_RATE = 1e-3
JUDGED = 500  # training images


class Head(nn.Module):
    def __init__(self, channels: tuple[int, ...], classes: int) -> None:
        """`classes` counts the background."""
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(channels[1:], WIDTHS, strict=True))
        pooled = sum(width * bins**2 for width, bins in zip(WIDTHS, BINS, strict=True))
        self.hidden = nn.Sequential(nn.Linear(pooled, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU())
        self.scores = nn.Linear(HIDDEN, classes)
        self.deltas = nn.Linear(HIDDEN, 4)

    def forward(self, features: Features, rois: Tensor) -> tuple[Tensor, Tensor]:
        """(R, classes) logits and (R, 4) deltas, for (R, 4) RoIs in resized pixels."""
        levels = features[1] / features[1].std(), functional.dropout2d(features[2], DROPOUT, self.training)
        pooled = [
            # A cell's features are centred on its corner.
            roi_align(narrow(level), [rois], bins, 1 / stride, sampling_ratio=1).flatten(1)
            for narrow, level, bins, stride in zip(self.narrow, levels, BINS, (STRIDE, COARSEST), strict=True)
        ]
        hidden = self.hidden(torch.cat(pooled, 1))
        return self.scores(hidden), self.deltas(hidden)


class Scores(NamedTuple):
    """On the training images, so they show that the head learns, not how well it would detect."""

    foreground: float  # the share of foreground RoIs that get their class
    background: float
    iou_before: float  # the mean IoU of foreground RoIs with their objects
    iou_after: float  # once the head's deltas have moved them


def train_head(
    reader: Reader,
    features: Extractor,
    epochs: int,
    seed: int,
    sample_of: Callable[[Record], Sequence[Any]] = Record.roi_sample,
) -> Head:
    """`sample_of` gives RoIs, labels and deltas."""
    if "roi_targets" not in reader.tables:
        raise SystemExit("this output has no RoI targets; run its job again with an RPN")
    torch.manual_seed(seed)
    head = Head(features.channels, len(reader.classes) + 1)

    def loss_of(record: Record) -> Tensor | None:
        if not record.has_proposals or not len((sample := sample_of(record))[0]):
            return None
        if (seen := features(record)) is None:
            return None
        rois, labels, wanted = map(torch.as_tensor, sample[:3])
        logits, deltas = head(seen, rois)
        errors = functional.smooth_l1_loss(deltas[labels > 0], wanted[labels > 0], beta=BETA, reduction="sum")
        return functional.cross_entropy(logits, labels.long()) + errors / len(rois)

    fit(head, loss_of, reader, epochs, LEARNING_RATE)
    return head


def judge(head: Head, reader: Reader, features: Extractor) -> Scores:
    with torch.no_grad():
        records = (record for record in islice(reader.for_epoch(0), JUDGED) if record.has_proposals)
        judged = [_judge(head, seen, record) for record in records if (seen := features(record))]
    return Scores(*(torch.cat(column).float().mean().item() for column in zip(*judged, strict=True)))


def _judge(head: Head, features: Features, record: Record) -> tuple[Tensor, ...]:
    """A value for each RoI, for each of `Scores`."""
    rois, labels, _, gt, *_ = map(torch.from_numpy, record.roi_sample())
    logits, deltas = head(features, rois)
    right, fg = logits.argmax(1) == labels, labels > 0
    moved = torch.from_numpy(record.decode_rois(rois[fg].numpy(), deltas[fg].numpy()))
    objects = torch.from_numpy(record.gt_boxes)[gt[fg]]
    return right[fg], right[~fg], box_iou(rois[fg], objects).diag(), box_iou(moved, objects).diag()
