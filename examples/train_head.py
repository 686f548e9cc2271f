"""Train a small detection head from an output's RoI targets, over the RPN's backbone, which stays frozen."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou, roi_align

from examples.features import Extractor
from examples.fit import fit
from examples.losses import head_loss
from examples.networks import STRIDE, Features, Rpn
from rpnprep.reader import Reader, Record

WIDTH, BINS, HIDDEN = 32, 4, 128


class Head(nn.Module):
    def __init__(self, channels: tuple[int, int], classes: int) -> None:
        """`classes` counts the background."""
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(each, WIDTH, 1) for each in channels)
        self.hidden = nn.Sequential(nn.Linear(2 * WIDTH * BINS**2, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU())
        self.scores = nn.Linear(HIDDEN, classes)
        self.deltas = nn.Linear(HIDDEN, 4 * classes)

    def forward(self, features: Features, rois: Tensor) -> tuple[Tensor, Tensor]:
        """(R, classes) logits and (R, 4 * classes) deltas, for (R, 4) RoIs in resized pixels."""
        pooled = [
            roi_align(narrow(level), [rois], BINS, 1 / stride, sampling_ratio=1)
            for narrow, level, stride in zip(self.narrow, features, (STRIDE, 2 * STRIDE), strict=True)
        ]
        hidden = self.hidden(torch.cat(pooled, 1).flatten(1))
        return self.scores(hidden), self.deltas(hidden)


class Scores(NamedTuple):
    """On the training images, so they show that the head learns, not how well it would detect."""

    foreground: float  # the share of foreground RoIs that get their class
    background: float
    iou_before: float  # the mean IoU of foreground RoIs with their objects
    iou_after: float  # once the head's deltas have moved them


def train_head(reader: Reader, rpn: Rpn, epochs: int) -> tuple[Head, Scores]:
    if "roi_targets" not in reader.tables:
        raise SystemExit("this output has no RoI targets; run its job again with an RPN")
    torch.manual_seed(reader.job.seed)
    head = Head(rpn.backbone.channels, len(reader.classes) + 1)
    features = Extractor(rpn.backbone.requires_grad_(False))

    def loss_of(record: Record) -> Tensor | None:
        if not record.has_proposals or not len((targets := record.roi_targets()).rois):
            return None
        if (seen := features(record)) is None:
            return None
        logits, deltas = head(seen, torch.from_numpy(targets.rois))
        class_loss, box_loss = head_loss(logits, deltas, targets)
        return class_loss + box_loss

    fit(head, loss_of, reader, epochs)
    with torch.no_grad():
        records = (record for record in reader.for_epoch(epochs) if record.has_proposals)
        judged = [_judge(head, seen, record) for record in records if (seen := features(record))]
    return head, Scores(*(torch.cat(column).float().mean().item() for column in zip(*judged, strict=True)))


def _judge(head: Head, features: Features, record: Record) -> tuple[Tensor, ...]:
    """A value for each RoI, for each of `Scores`."""
    rois, labels, _, gt, *_ = map(torch.from_numpy, record.roi_sample())
    logits, deltas = head(features, rois)
    right, fg = logits.argmax(1) == labels, labels > 0
    own_deltas = deltas.unflatten(1, (-1, 4))[fg, labels[fg]]
    moved = torch.from_numpy(record.decode_rois(rois[fg].numpy(), own_deltas.numpy()))
    objects = torch.from_numpy(record.gt_boxes)[gt[fg]]
    return right[fg], right[~fg], box_iou(rois[fg], objects).diag(), box_iou(moved, objects).diag()
