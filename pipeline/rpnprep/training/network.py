"""The RPN: a frozen backbone, a small feature pyramid, and a head on each level.

A picture's sides are multiples of 32. N is the batch, and A the anchors of one cell.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from rpnprep.rpn.models.backbone import backbone_weights
from rpnprep.rpn.models.description import STRIDES

PRIOR_LOGIT = -4.0  # few anchors are objects, so the scores start low


class MobileNet(nn.Module):
    """Pretrained on ImageNet."""

    channels = (40, 112, 960)
    widths = (48, 64, 80)

    def __init__(self, folder: Path | None = None) -> None:
        import timm

        super().__init__()
        self.body = timm.create_model("mobilenetv3_large_100", features_only=True, out_indices=(2, 3, 4))
        published = backbone_weights(folder)
        self.body.load_state_dict({name: torch.tensor(published[name]) for name in self.body.state_dict()})
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)  # a third faster on a CPU

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return self.body(pictures)


class Tiny(nn.Module):
    """Each cell's own pixels, shrunk to 4 x 4. That is enough for the sample, and needs no download."""

    channels = (48, 48, 48)
    widths = (16, 32, 32)

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return [
            functional.pixel_unshuffle(functional.avg_pool2d(pictures, stride // 4), 4) for stride in STRIDES
        ]


Backbone = MobileNet | Tiny
BACKBONES: dict[str, type[Backbone]] = {"mobilenet": MobileNet, "tiny": Tiny}


def _conv(inputs: int, outputs: int, side: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, side, padding=dilation * (side // 2), dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Level(nn.Module):
    """One stride of the pyramid."""

    def __init__(
        self, channels: int, width: int, coarser: int | None, dilations: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(dropout)
        self.lateral = _conv(channels, width)
        self.top_down = _conv(coarser, width) if coarser else None
        self.context = nn.ModuleList(_conv(width, width, 3, each) for each in dilations)

    def forward(self, features: Tensor, coarser: Tensor | None) -> Tensor:
        hidden = self.lateral(self.dropout(features))
        if self.top_down:
            hidden = hidden + functional.interpolate(
                self.top_down(coarser), scale_factor=2.0, mode="bilinear"
            )
        hidden = torch.relu(hidden)
        for conv in self.context:
            hidden = hidden + torch.relu(conv(hidden))
        return hidden


class Head(nn.Module):
    """All that is trained. `anchors` has A for each stride that gives maps."""

    def __init__(self, backbone: Backbone, anchors: Mapping[int, int]) -> None:
        super().__init__()
        coarser = *backbone.widths[1:], None
        dilations = (1, 2), (1, 2, 4), (1, 2)
        dropouts = 0.0, 0.05, 0.3
        levels = map(Level, backbone.channels, backbone.widths, coarser, dilations, dropouts)
        self.levels = nn.ModuleDict(
            {
                str(stride): level
                for stride, level in zip(STRIDES, levels, strict=True)
                if stride >= min(anchors)
            }
        )
        width = dict(zip(STRIDES, backbone.widths, strict=True))
        self.scores = nn.ModuleDict(
            {str(stride): _output(width[stride], count, PRIOR_LOGIT) for stride, count in anchors.items()}
        )
        self.deltas = nn.ModuleDict(
            {str(stride): _output(width[stride], 4 * count, 0) for stride, count in anchors.items()}
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """(N, A, rows, columns) logits and (N, 4A, rows, columns) deltas for each stride, finest first."""
        pyramid = {}
        hidden = None
        for stride, level in reversed(self.levels.items()):
            hidden = pyramid[stride] = level(features[STRIDES.index(int(stride))], hidden)
        return [
            (self.scores[stride](pyramid[stride]), self.deltas[stride](pyramid[stride]))
            for stride in self.scores
        ]


def _output(width: int, channels: int, bias: float) -> nn.Module:
    conv = nn.Conv2d(width, channels, 1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.constant_(conv.bias, bias)
    return conv


def by_anchor(maps: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """(N, K) logits and (N, K, 4) deltas, in the anchors' order: level, row, column, shape."""
    logits, deltas = (
        torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in kind], 1)
        for kind in zip(*maps, strict=True)
    )
    return logits, deltas.unflatten(1, (-1, 4))
