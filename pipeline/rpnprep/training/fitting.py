"""Hold some images out, train on the others, and measure the recall before and after."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rpnprep.config import Job, make_job
from rpnprep.datasets import AnnotatedImage, Dataset, Entry, read_image_files
from rpnprep.datasets.problems import Problem
from rpnprep.errors import UsageError
from rpnprep.ops.ground_truth import ORDINARY
from rpnprep.rpn.models import fitted
from rpnprep.rpn.models.description import STRIDES, Description
from rpnprep.rpn.resolve import resolve_rpn
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.shard import compute_shard
from rpnprep.training.anchors import ANCHORS_PER_CELL, describe
from rpnprep.training.export import read_head, write_fitted
from rpnprep.training.loop import train
from rpnprep.training.network import BACKBONES, Head
from rpnprep.training.views import Views, bytes_per_view
from rpnprep.tune.tuning import shuffled

MOST_IMAGES = 10_000  # that are read
LEAST_IMAGES = 5
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 250
VIEWS_PER_IMAGE = 4  # or as many as the disk allows
USUAL_EPOCHS = 12
# By default a small data set gets more epochs, and a large one fewer.
LEAST_SEEN = 1000  # views
MOST_SEEN_PIXELS = 3e9
# How recall is measured.
TRIAL = {
    "proposals.mode": "test",
    "proposals.test_post_nms": 300,
    "image.flip": False,
    "rpn.checkpoint": None,
}

OnProgress = Callable[[str, int, int], None]  # what is being done, and how many images of how many


class Recipe(NamedTuple):
    epochs: int | None
    disk_gb: float  # for the backbone's features
    from_scratch: bool


class Fitting(NamedTuple):
    description: Description
    trained_on: int  # images
    epochs: int
    device: str
    held_out: list[str]  # image ids
    default_rpn: str
    before: dict[str, float]  # the recall of `default_rpn` on those, by IoU
    after: dict[str, float]
    problems: list[Problem]


def fit(job: Job, dataset: Dataset, recipe: Recipe, path: Path, on_progress: OnProgress) -> Fitting:
    resolved = ResolvedJob(job, dataset.root, dataset.classes.names, None, "cpu")
    entries = shuffled(dataset.entries, job.seed)[:MOST_IMAGES]
    variants, problems = resolved.variants(read_image_files(dataset.root, entry) for entry in entries)
    images = [image for image in variants.images if image.file]
    with_objects = [image.image_id for image in images if ORDINARY in image.kinds]
    if len(with_objects) < LEAST_IMAGES:
        raise UsageError(
            f"fitting needs at least {LEAST_IMAGES} usable images with a picture and objects, "
            f"and {dataset.root} has {len(with_objects)}; `rpnprep check` lists what is left out"
        )
    held_ids = set(with_objects[: min(math.ceil(HELD_OUT_SHARE * len(with_objects)), MOST_HELD_OUT)])
    held = sorted(entry for entry in entries if entry.image_id in held_ids)
    default_rpn, before = _recall(resolved, dataset, held, None)

    images = [image for image in images if image.image_id not in held_ids]
    device = _device(job)
    description, trained_on, epochs = _train(job, dataset, images, recipe, device, path, on_progress)
    _, after = _recall(resolved, dataset, held, str(path))
    return Fitting(
        description, trained_on, epochs, device, sorted(held_ids), default_rpn, before, after, problems
    )


def _train(
    job: Job,
    dataset: Dataset,
    images: list[AnnotatedImage],
    recipe: Recipe,
    device: str,
    path: Path,
    on_progress: OnProgress,
) -> tuple[Description, int, int]:
    """Writes `path`. Also gives the numbers of images and epochs."""
    rng = np.random.default_rng(job.seed)
    torch.manual_seed(job.seed)
    kind, start = ("tiny", fitted.SAMPLE) if dataset.is_sample else ("mobilenet", fitted.BUILTIN)
    description = describe(images, kind, rng)
    backbone = BACKBONES[kind](Path(job.rpn.backbone_dir).expanduser() if job.rpn.backbone_dir else None)
    head = Head(backbone, dict.fromkeys(STRIDES, ANCHORS_PER_CELL))
    if not recipe.from_scratch:
        read_head(head, start)

    room = max(int(recipe.disk_gb * 1e9 / bytes_per_view(backbone, description.pixels)), 1)
    most_seen = MOST_SEEN_PIXELS / description.pixels
    images = images[: room if recipe.epochs else min(room, int(most_seen / VIEWS_PER_IMAGE))]
    epochs = recipe.epochs or int(min(max(USUAL_EPOCHS, LEAST_SEEN / len(images)), most_seen / len(images)))
    with tempfile.TemporaryFile() as file:
        views = Views(backbone, description.pixels, file, device, rng)
        count = min(room // len(images), max(VIEWS_PER_IMAGE, epochs // VIEWS_PER_IMAGE), epochs)
        for done, image in enumerate(images, 1):
            views.add(dataset.root, image, count)
            on_progress("features", done, len(images))
        if not views.of_image:
            raise UsageError(f"no picture under {dataset.root} can be read")
        total = epochs * len(views.of_image)
        train(head.to(device), views, description, epochs, lambda seen: on_progress("training", seen, total))
    write_fitted(backbone, head, description, path)
    return description, len(views.of_image), epochs


def _device(job: Job) -> str:
    if job.run.device == "cuda" and not torch.cuda.is_available():
        raise UsageError(
            f"--device cuda needs a GPU, and PyTorch {torch.__version__} finds none that it can use"
        )
    return "cuda" if job.run.device != "cpu" and torch.cuda.is_available() else "cpu"


def _recall(
    resolved: ResolvedJob, dataset: Dataset, held: Sequence[Entry], rpn: str | None
) -> tuple[str, dict[str, float]]:
    """The name of an RPN, or of the default one, and the recall that a run with it would report."""
    usual = resolved.job
    job = make_job(
        usual.dotted() | TRIAL | {"rpn.source": rpn, "image.short_sides": usual.image.short_sides[-1]}
    )
    source = resolve_rpn(job, dataset).source
    assert source is not None
    (result,) = compute_shard(resolved._replace(job=job, source=source), list(held), ["proposals"])
    return source.name, result.stamp.counts.recall
