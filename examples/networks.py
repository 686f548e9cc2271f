"""The RPN: a backbone, a 3 x 3 convolution, and 1 x 1 heads for scores and deltas.

N is the batch, H and W the picture's size, and A the anchors of one cell.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 16
MOBILENET = "mobilenetv3_large_100.ra_in1k"

Features = tuple[Tensor, Tensor]  # at strides 16 and 32, each side rounded up


def _conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False)
    # A step sees one picture, which is too few for batch statistics.
    return nn.Sequential(conv, nn.GroupNorm(4, outputs), nn.ReLU())


class Tiny(nn.Module):
    """Learns the sample's drawings from scratch in seconds. It is too small for photographs."""

    channels = (32, 32)
    head_width = 32
    dilations = ()
    dropout = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.AvgPool2d(4, ceil_mode=True), _conv(3, 16, 2), _conv(16, 32, 2))
        self.coarse = nn.Sequential(_conv(32, 32, 2), _conv(32, 32))

    def forward(self, pictures: Tensor) -> Features:
        fine = self.fine(pictures)
        return fine, self.coarse(fine)


class MobileNet(nn.Module):
    """Pretrained on ImageNet, and frozen."""

    channels = (112, 960)
    head_width = 80
    dilations = (2, 4)
    dropout = 0.2

    def __init__(self) -> None:
        import timm

        super().__init__()
        logging.getLogger("timm").setLevel(logging.ERROR)  # or it warns that the classifier goes unused
        self.body = timm.create_model(MOBILENET, pretrained=True, features_only=True, out_indices=(3, 4))
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)  # a third faster on a CPU

    def train(self, mode: bool = True) -> "MobileNet":
        """Its batch statistics stay as they were published."""
        return super().train(False)

    def forward(self, pictures: Tensor) -> Features:
        fine, coarse = self.body(pictures)
        return fine, coarse


BACKBONES: dict[str, type[Tiny | MobileNet]] = {"tiny": Tiny, "mobilenet": MobileNet}


def shapes_of(anchors: Any, inclusive: bool) -> Tensor:
    """The (A, 2) widths and heights of (A, 4) anchors."""
    return torch.tensor(anchors[:, 2:] - anchors[:, :2] + inclusive, dtype=torch.float32)


class Rpn(nn.Module):
    def __init__(self, backbone: str, shapes: Tensor) -> None:
        super().__init__()
        self.shapes = shapes
        anchors_a_cell = len(shapes)
        self.backbone_name = backbone
        self.backbone = BACKBONES[backbone]()
        (fine, coarse), width = self.backbone.channels, self.backbone.head_width
        self.fine = nn.Sequential(nn.Conv2d(fine, width, 1), nn.GroupNorm(4, width))
        self.dropout = nn.Dropout2d(self.backbone.dropout)
        self.coarse = nn.Sequential(nn.Conv2d(coarse, width, 1), nn.GroupNorm(4, width), nn.ReLU())
        self.context = _conv(width, width, dilation=2)  # so that a cell sees the edges of large anchors
        self.reach = nn.ModuleList(_conv(width, width, dilation=each) for each in self.backbone.dilations)
        self.conv = _conv(width, width)
        self.scores = nn.Conv2d(width, anchors_a_cell, 1)
        self.deltas = nn.Conv2d(width, 4 * anchors_a_cell, 1)
        for head in (self.scores, self.deltas):
            nn.init.normal_(head.weight, std=0.01)
            nn.init.zeros_(head.bias)

    def merge(self, features: Features) -> Tensor:
        """Both strides as one (N, head_width, ceil(H / 16), ceil(W / 16)) map."""
        fine = self.fine(features[0])
        coarse = self.coarse(self.dropout(features[1]))
        coarse = functional.interpolate(coarse + self.context(coarse), scale_factor=2.0, mode="bilinear")
        return torch.relu(fine + coarse[:, :, : fine.shape[2], : fine.shape[3]])

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """(N, A, rows, columns) logits and (N, 4A, rows, columns) deltas, from the backbone's features."""
        hidden = self.merge(features)
        for conv in self.reach:
            hidden = hidden + conv(hidden)
        hidden = self.conv(hidden)
        return self.scores(hidden), self.deltas(hidden)

    def move_to_anchors(self, shapes: Tensor) -> None:
        """Give the same boxes from other anchors. All share their centres, so the change is linear."""
        ratios = self.shapes / shapes
        factors = torch.cat([ratios, torch.ones_like(ratios)], dim=1).flatten()
        growth = torch.cat([torch.zeros_like(ratios), ratios.log()], dim=1).flatten()
        with torch.no_grad():
            self.deltas.weight.mul_(factors[:, None, None, None])
            self.deltas.bias.mul_(factors).add_(growth)
        self.shapes = shapes

    def save(self, path: Path) -> None:
        torch.save((self.backbone_name, self.shapes, self.state_dict()), path)

    @classmethod
    def load(cls, path: Path) -> "Rpn":
        backbone, shapes, weights = torch.load(path, weights_only=True)
        network = cls(backbone, shapes)
        network.load_state_dict(weights)
        return network.eval()
