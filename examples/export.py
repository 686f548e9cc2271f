"""Write a trained RPN as an `.onnx` file that is like any user's: on the job's grid, and in its layout."""

from pathlib import Path

import torch
from torch import Tensor, nn

from examples.features import STRIDE, whole_cells
from rpnprep.config import Job
from rpnprep.training.export import write_onnx
from rpnprep.training.network import Backbone, Head


class Maps(nn.Module):
    def __init__(self, backbone: Backbone, head: Head, job: Job) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.job = job

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        margin = 0 if self.job.anchors.grid == "floor" else STRIDE - 1
        rows, columns = ((side + margin) // STRIDE for side in pictures.shape[2:])
        (level,) = self.head(self.backbone(whole_cells(pictures)))
        scores, deltas = (maps[:, :, :rows, :columns] for maps in level)
        if self.job.rpn.scores != "logits":
            classes = torch.sigmoid(-scores), torch.sigmoid(scores)
            scores = torch.stack(classes, 2 if self.job.rpn.scores == "pairs" else 1).flatten(1, 2)
        if self.job.rpn.layout == "nhwc":
            return scores.permute(0, 2, 3, 1), deltas.permute(0, 2, 3, 1)
        return scores, deltas


def export(backbone: Backbone, head: Head, job: Job, path: Path) -> None:
    write_onnx(Maps(backbone, head, job), 1, path)
