"""What an attached RPN does: sample its anchors, and pick their predictions out of its maps."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rpnprep import ops
from rpnprep.ops.arguments import Size
from rpnprep.ops.grids import grid_shapes

if TYPE_CHECKING:
    from rpnprep.reader import Record

STORED = "stored"  # the name under which a data set's item carries a `Stored`


def torch_seed() -> int:
    """From torch's generator, so that `torch.manual_seed` still makes a training run repeatable."""
    return int(torch.randint(2**62, (), device="cpu"))


class Stored:
    """Carries a record to the model, through code that copies its neighbours or moves them to a device."""

    def __init__(self, record: "Record") -> None:
        self.record = record

    def to(self, *place: Any, **options: Any) -> "Stored":
        return self

    def __deepcopy__(self, memo: Any) -> "Stored":
        return self

    def serves(
        self, boxes: Tensor, size: Size, rules: ops.Rules, canvas: Size, cells: Sequence[Size]
    ) -> bool:
        """Whether its anchor targets are those of the image as it reaches an RPN with these rules."""
        record = self.record
        own, stored = rules.settings, record.rules.settings
        if not (
            own.anchor_targets == stored.anchor_targets
            and np.array_equal(rules.grid_rule.base, record.rules.grid_rule.base)
        ):
            warnings.warn(
                "the stored anchor targets are for other rules than this model's, "
                "so they are computed anew; check() says why",
                stacklevel=1,
            )
            return False
        grids = [shape[:2] for shape in grid_shapes(record.rules, (canvas[0], canvas[1]))]
        return (
            grids == list(map(tuple, cells))
            and tuple(size) == (record.resized_height, record.resized_width)
            and np.array_equal(boxes.detach().float().cpu().numpy(), record.gt_boxes)
        )


class RpnSample(NamedTuple):
    """A whole batch's S sampled anchors."""

    image: Tensor  # (S,)
    index: Tensor  # (S,) among that image's anchors
    labels: Tensor  # (S,) 1 foreground, 0 background
    wanted: Tensor  # (S, 4) deltas
    logits: Tensor  # (S,) predicted, in float32
    deltas: Tensor  # (S, 4) likewise


def sample_anchors(
    logits: Sequence[Tensor],
    deltas: Sequence[Tensor],
    boxes: Sequence[Tensor],
    sizes: Sequence[Size],
    stored: Sequence[Stored | None],
    rules: ops.Rules,
    canvas: Size,
) -> RpnSample:
    """From an image's stored row where that is exact, and else from its boxes."""
    cells = [level.shape[-2:] for level in logits]
    device = logits[0].device
    parts, others = [], []
    for number, own in enumerate(stored):
        if own is not None and own.serves(boxes[number], sizes[number], rules, canvas, cells):
            sample = own.record.anchor_sample(torch_seed(), canvas=canvas)
            columns = np.full(len(sample.index), number), *sample
            parts.append([torch.from_numpy(column).to(device) for column in columns])
        else:
            others.append(number)
    if others:
        flat = ops.anchor_targets(
            [boxes[n] for n in others],
            [sizes[n] for n in others],
            rules,
            canvas=canvas,
            feature_sizes=cells,
            seed=torch_seed(),
        ).flat()
        parts.append([flat.image.new_tensor(others)[flat.image], *flat[1:]])
    image, index, labels, wanted, _ = map(torch.cat, zip(*parts, strict=True))
    return RpnSample(image, index.long(), labels, wanted, *_at_anchors(logits, deltas, image, index.long()))


def _at_anchors(
    logits: Sequence[Tensor], deltas: Sequence[Tensor], image: Tensor, index: Tensor
) -> tuple[Tensor, Tensor]:
    """The float32 (S,) logits and (S, 4) deltas of some anchors, without rearranging the whole maps."""
    rows_of_level, own_logits, own_deltas = [], [], []
    first = 0
    for level_logits, level_deltas in zip(logits, deltas, strict=True):
        _, per_cell, rows, cols = level_logits.shape
        own = ((index >= first) & (index < first + rows * cols * per_cell)).nonzero()[:, 0]
        within = index[own] - first
        cell = within // per_cell
        number, shape, row, col = image[own], within % per_cell, cell // cols, cell % cols
        rows_of_level.append(own)
        own_logits.append(level_logits[number, shape, row, col])
        own_deltas.append(level_deltas.unflatten(1, (per_cell, 4))[number, shape, :, row, col])
        first += rows * cols * per_cell
    order = torch.cat(rows_of_level).argsort()
    return torch.cat(own_logits)[order].float(), torch.cat(own_deltas)[order].float()
