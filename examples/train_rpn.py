"""Train an RPN from an output's anchor targets."""

import torch
from torch import Tensor

from examples.features import Extractor
from examples.fit import fit
from examples.losses import rpn_loss
from examples.networks import STRIDE, Rpn, shapes_of
from rpnprep.reader import Reader, Record


def train_rpn(reader: Reader, backbone: str, epochs: int) -> Rpn:
    if reader.job.anchors.strides != (STRIDE,):
        raise SystemExit(f"this network has one level at stride {STRIDE}, not {reader.job.anchors.strides}")
    torch.manual_seed(reader.job.seed)
    first_cell = reader[0].anchors()[: reader[0].grid_shapes[0][2]]
    network = Rpn(backbone, shapes_of(first_cell, reader.job.boxes.inclusive))
    features = Extractor(network.backbone)
    per_foreground = reader.job.loss.anchor_outside == "foreground"

    def loss_of(record: Record) -> Tensor | None:
        if (seen := features(record)) is None:
            return None
        ((rows, columns, _),) = record.grid_shapes
        # Anchors are in order y, x, shape. A grid that rounds down lacks the last, partial cells.
        logits, deltas = (each[0, :, :rows, :columns].permute(1, 2, 0) for each in network(seen))
        class_loss, box_loss = rpn_loss(logits.reshape(-1), deltas.reshape(-1, 4), record, per_foreground)
        return class_loss + box_loss

    fit(network, loss_of, reader, epochs)
    return network
