"""A training step of torchvision's Faster R-CNN, ResNet-18 FPN, with and without `attach`."""

import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import numpy as np
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchmarks.inputs import FPN, Inputs, write_voc
from benchmarks.timing import Row, race
from rpnprep.frameworks.torchvision import attach


class Step(NamedTuple):
    device: str = "cpu"  # one core of it
    batch: int = 2
    short_side: int = 800
    rounds: int = 0  # of the whole step after a warm-up; with 0, only the first step is timed


def run(inputs: Inputs, step: Step = Step()) -> Iterator[Row]:  # noqa: B008
    write_voc(inputs.scratch / "thousand", step.batch, objects=1000)
    for name, data in ("VOC", inputs.voc), ("1,000 objects", inputs.scratch / "thousand"):
        # Each in a new process, so that its peak memory is its own.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            ours, theirs = pool.map(_measure, [data] * 2, [True, False], [step] * 2)
        yield Row(f"training, {name}: the work that attach replaces", ours[0], "torchvision", theirs[0], 20)
        work = f"  the whole step at batch {step.batch}, in {ours[2]:,} MB"
        yield Row(
            work, ours[1], f"torchvision, {theirs[2]:,} MB", theirs[1], 1 if step.device == "cuda" else None
        )


def _measure(data: Path, attached: bool, step: Step) -> tuple[float, float, int]:
    """Seconds for the replaced work and for the step, and the peak MB of the process, or on its GPU."""
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    model = FasterRCNN(backbone, 21, min_size=step.short_side).to(step.device)
    model = attach(model) if attached else model
    settings = FPN | {"image.flip": False, "image.short_sides": step.short_side}
    _, variants = Inputs(data, data).variants(settings, step.batch)
    pictures = [torch.rand(3, *size, device=step.device) for size in variants.resized.tolist()]
    each = (variants.take(np.array([image])) for image in range(step.batch))
    tensor = partial(torch.tensor, device=step.device)
    targets = [
        {"boxes": tensor(one.ground_truth.boxes), "labels": tensor(one.classes).long()} for one in each
    ]
    synchronise = getattr(torch, step.device).synchronize

    with torch.no_grad():
        images, resized_targets = model.transform(pictures, targets)
        features = model.backbone(images.tensors)
        maps = model.rpn.head(list(features.values()))
    model.rpn.head.forward = lambda features: maps

    def replaced_work() -> None:
        proposals, _ = model.rpn(images, features, resized_targets)
        model.roi_heads.select_training_samples(proposals, resized_targets)
        synchronise()

    def whole_step() -> None:
        sum(model(pictures, targets).values()).backward()
        synchronise()

    (replaced,) = race([replaced_work], rounds=3)
    del model.rpn.head.forward
    (seconds,) = race([whole_step], rounds=step.rounds) if step.rounds else [timeit(whole_step, number=1)]
    if step.device == "cuda":
        return replaced, seconds, torch.cuda.max_memory_allocated() >> 20
    return replaced, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
