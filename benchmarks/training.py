"""A training step of torchvision's Faster R-CNN, ResNet-18 FPN, on one core, with and without `attach`."""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchmarks.inputs import FPN, Inputs, write_voc
from benchmarks.timing import Row, race
from rpnprep.frameworks.torchvision import attach

BATCH = 2


def run(inputs: Inputs) -> Iterator[Row]:
    write_voc(inputs.scratch / "thousand", BATCH, objects=1000)
    for name, data in ("VOC", inputs.voc), ("1,000 objects", inputs.scratch / "thousand"):
        # Each in a new process, so that its peak memory is its own.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            ours, theirs = pool.map(_measure, [data] * 2, [True, False])
        yield Row(f"training, {name}: the work that attach replaces", ours[0], "torchvision", theirs[0], 20)
        yield Row(
            f"  the whole step, in {ours[2]:,} MB", ours[1], f"torchvision, {theirs[2]:,} MB", theirs[1]
        )


def _measure(data: Path, attached: bool) -> tuple[float, float, int]:
    """Seconds for the replaced work and for the step, and the process's peak MB."""
    torch.manual_seed(0)
    model = FasterRCNN(
        resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d), 21
    )
    model = attach(model) if attached else model
    _, variants = Inputs(data, data).variants(FPN | {"image.flip": False}, BATCH)
    pictures = [torch.rand(3, *size) for size in variants.resized.tolist()]
    each = (variants.take(np.array([image])) for image in range(BATCH))
    targets = [
        {"boxes": torch.tensor(one.ground_truth.boxes), "labels": torch.tensor(one.classes).long()}
        for one in each
    ]

    with torch.no_grad():
        images, resized_targets = model.transform(pictures, targets)
        features = model.backbone(images.tensors)
        maps = model.rpn.head(list(features.values()))
    model.rpn.head.forward = lambda features: maps

    def replaced_work() -> None:
        proposals, _ = model.rpn(images, features, resized_targets)
        model.roi_heads.select_training_samples(proposals, resized_targets)

    (replaced,) = race([replaced_work], rounds=3)
    del model.rpn.head.forward
    started = time.perf_counter()
    sum(model(pictures, targets).values()).backward()
    return replaced, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
