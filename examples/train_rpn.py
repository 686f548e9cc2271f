"""Train an RPN from an output's anchor targets."""

import numpy as np
import torch
from torch import Tensor

from examples.features import STRIDE, Extractor
from examples.fit import fit
from rpnprep.ops import SparseAnchorLabels
from rpnprep.reader import Reader, Record
from rpnprep.training.loss import rpn_loss
from rpnprep.training.network import Backbone, Head, by_anchor

LEARNING_RATE = 3e-3


def train_rpn(reader: Reader, backbone: Backbone, epochs: int) -> Head:
    if reader.job.anchors.strides != (STRIDE,):
        raise SystemExit(f"this network has one level at stride {STRIDE}, not {reader.job.anchors.strides}")
    torch.manual_seed(reader.job.seed)
    head = Head(backbone, {STRIDE: reader[0].grid_shapes[0][2]})
    features = Extractor(backbone)
    weights = np.array(reader.job.anchor_targets.coder_weights, np.float32)

    def loss_of(record: Record) -> Tensor | None:
        if (seen := features(record)) is None:
            return None
        ((rows, columns, _),) = record.grid_shapes
        # The network's padding may have cells that the job's grid lacks.
        logits, deltas = by_anchor(
            [(scores[:, :, :rows, :columns], deltas[:, :, :rows, :columns]) for scores, deltas in head(seen)]
        )
        row = record.row("anchor_targets")
        wanted = np.column_stack([row[name] for name in ("dx", "dy", "dw", "dh")]) / weights
        ignored = np.flatnonzero(record.anchor_labels() < 0)  # with those that cross the border
        return rpn_loss(
            logits,
            deltas / torch.from_numpy(weights),
            [SparseAnchorLabels(row["fg_index"], row["fg_gt"], row["fg_iou"], wanted, ignored)],
        )

    fit(head, loss_of, reader, epochs, LEARNING_RATE)
    return head
