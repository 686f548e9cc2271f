"""Padded batches of tensors, as a trainer holds them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.inputs import Outputs
from rpnprep import ops
from rpnprep.geometry.variants import Variants
from rpnprep.ops.grids import grid_shapes, pad


class PaddedBatch(NamedTuple):
    sizes: list[tuple[int, int]]
    canvas: tuple[int, int]
    boxes: list[Tensor]
    classes: list[Tensor]
    anchors: Tensor  # for the peer: made beforehand, as a cache would hold them
    scores: list[Tensor]  # in the rules' layout, like `deltas`
    deltas: list[Tensor]

    def for_torchvision(self, rules: ops.Rules) -> tuple[list[Tensor], list[Tensor]]:
        """The maps as torchvision's head gives them: logits and deltas, channels first."""
        if rules.settings.rpn.scores == "logits":
            return self.scores, self.deltas
        logits = [level[..., 1::2].clip(1e-30, 1 - 1e-7).logit() for level in self.scores]
        logits, deltas = (
            [level.permute(0, 3, 1, 2).contiguous() for level in maps] for maps in (logits, self.deltas)
        )
        return logits, deltas


def padded_batches(
    variants: Variants, rules: ops.Rules, size: int, outputs: Sequence[Outputs] = (), device: str = "cpu"
) -> list[PaddedBatch]:
    """Images are grouped by aspect ratio, as trainers group them."""
    spans = list(pairwise(variants.ground_truth.offsets))
    order = np.argsort(variants.resized[:, 0] > variants.resized[:, 1], kind="stable")
    batches, anchors = [], {}
    for rows in np.split(order, range(size, len(order), size)):
        canvas = tuple(pad(variants.resized[rows].max(axis=0), rules.settings.image).tolist())
        if canvas not in anchors:
            anchors[canvas] = torch.tensor(ops.anchors(canvas, rules), device=device)
        boxes, classes = (
            [torch.tensor(values[slice(*spans[row])], device=device) for row in rows]
            for values in (variants.ground_truth.boxes, variants.classes.astype(np.int64))
        )
        maps = _padded_maps([outputs[row] for row in rows], canvas, rules, device) if outputs else ([], [])
        sizes = list(map(tuple, variants.resized[rows].tolist()))
        batches.append(PaddedBatch(sizes, canvas, boxes, classes, anchors[canvas], *maps))
    return batches


def _padded_maps(
    outputs: list[Outputs], canvas: tuple[int, int], rules: ops.Rules, device: str
) -> tuple[list[Tensor], list[Tensor]]:
    """Each image's maps were made on its own canvas. On the batch's padding, nothing is an object."""
    is_nhwc = rules.settings.rpn.layout == "nhwc"
    nothing = [-30] if rules.settings.rpn.scores == "logits" else [1, 0]
    scores, deltas = [], []
    for level, (rows, cols, per_cell) in enumerate(grid_shapes(rules, canvas)):
        for which, (maps, fill) in enumerate([(scores, nothing), (deltas, [0] * 4)]):
            padded = np.tile(np.float32(fill), (len(outputs), rows, cols, per_cell))
            for image, own in enumerate(outputs):
                cells = own[level][which][0] if is_nhwc else own[level][which][0].transpose(1, 2, 0)
                padded[image, : cells.shape[0], : cells.shape[1]] = cells
            maps.append(
                torch.tensor(padded if is_nhwc else padded.transpose(0, 3, 1, 2).copy(), device=device)
            )
    return scores, deltas
