"""The whole command with GPU tasks, beside `--device cpu` on all of the same machine's cores."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torchvision

from benchmarks.command import fresh
from benchmarks.inputs import Inputs
from benchmarks.timing import Row
from rpnprep.datasets.sample import draw_sample

MODEL = "fasterrcnn_resnet50_fpn"


def from_maps(inputs: Inputs, images: int, device: str) -> Iterator[Row]:
    def seconds(data: Path, maps: Path, device: str) -> float:
        return fresh(inputs.scratch / "job", "--data", data, "--rpn", maps, device=device)[0]

    for each in device, "cpu":  # compiles the kernels
        seconds(*inputs.with_maps(min(images, 32)), each)
    cpu_time = seconds(*inputs.linked(images), "cpu")
    for each in device, "auto":
        yield _row(f"map files, {each}", images, seconds(*inputs.linked(images), each), cpu_time)


def from_builtin(inputs: Inputs, images: int, device: str) -> Iterator[Row]:
    def seconds(data: Path, device: str) -> float:
        return fresh(inputs.scratch / "job", "--data", data, "--rpn", "builtin", device=device)[0]

    seconds(inputs.with_pictures(1), device)  # fetches the backbone, and compiles the network's kernels
    cpu_time = seconds(inputs.with_pictures(images), "cpu")
    for each in device, "auto":
        yield _row(f"builtin, {each}", images, seconds(inputs.with_pictures(images), each), cpu_time)


def from_a_model(inputs: Inputs, images: int, device: str) -> Row:
    """Seeded random weights, on generated pictures."""
    data, weights = inputs.scratch / "drawn", inputs.scratch / "weights.pt"
    draw_sample(data, "voc", count=images)
    torch.manual_seed(0)
    torch.save(torchvision.models.get_model(MODEL, weights=None, weights_backbone=None).state_dict(), weights)
    rpn = "--preset", "torchvision", "--rpn", f"torchvision:{MODEL}", "--set", f"rpn.checkpoint={weights}"
    time, cpu_time = (
        fresh(inputs.scratch / "job", "--data", data, *rpn, device=each)[0] for each in (device, "cpu")
    )
    return _row("ResNet-50 FPN", images, time, cpu_time)


def _row(source: str, images: int, time: float, cpu_time: float) -> Row:
    return Row(
        f"job, {images:,} images, {source}: {images / time:,.0f} a second",
        time,
        "--device cpu",
        cpu_time,
        target=1,
    )
