"""Write a trained RPN as an `.onnx` file that `rpnprep run --rpn` takes."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from examples.networks import STRIDE, Rpn
from rpnprep.config import Job


class Maps(nn.Module):
    """From normalised pictures to maps on the job's grid and in the job's layout."""

    def __init__(self, network: Rpn, job: Job) -> None:
        super().__init__()
        self.network = network
        self.job = job

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        scores, deltas = self.network(self.network.backbone(pictures))
        if self.job.anchors.grid == "floor":
            rows, columns = (side // STRIDE for side in pictures.shape[2:])
            scores = scores[:, :, :rows, :columns]
            deltas = deltas[:, :, :rows, :columns]
        if self.job.rpn.scores != "logits":
            classes = torch.sigmoid(-scores), torch.sigmoid(scores)
            scores = torch.stack(classes, 2 if self.job.rpn.scores == "pairs" else 1).flatten(1, 2)
        if self.job.rpn.layout == "nhwc":
            return scores.permute(0, 2, 3, 1), deltas.permute(0, 2, 3, 1)
        return scores, deltas


def export(network: Rpn, job: Job, path: Path) -> None:
    cells = (2, 3) if job.rpn.layout == "nchw" else (1, 2)
    maps_axes = {0: "batch", cells[0]: "rows", cells[1]: "columns"}
    axes = {"pictures": {0: "batch", 2: "height", 3: "width"}, "scores_0": maps_axes, "deltas_0": maps_axes}
    # The tracing exporter takes a second and needs no further package. Unfolded, weights keep their names.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Maps(network, job).eval(),
            (torch.zeros(1, 3, 300, 400),),
            path,
            input_names=["pictures"],
            output_names=["scores_0", "deltas_0"],
            dynamic_axes=axes,
            dynamo=False,
            do_constant_folding=False,
            opset_version=17,
        )
