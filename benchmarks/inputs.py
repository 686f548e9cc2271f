"""What the benchmarks run on: real VOC files and RPN maps when given, else generated look-alikes."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpnprep import ops
from rpnprep.config import Job, make_job
from rpnprep.datasets import AnnotationChecker, Entry, open_dataset, read_image_files
from rpnprep.datasets.formats.voc import VOC_CLASSES
from rpnprep.datasets.sample import draw_sample
from rpnprep.geometry.variants import Variants, make_variants
from rpnprep.kernels.interface import Grids
from rpnprep.ops import Rules
from rpnprep.ops.grids import level_shapes, list_anchors, make_grids
from rpnprep.support.arrays import Array

Outputs = list[tuple[Array, Array]]  # one image's raw scores and deltas, for each level

# torchvision's rules on the classic network's grid, so that both sides do the same work with the same result.
ONE_LEVEL: dict[str, Any] = {
    "preset": "torchvision",
    "image": {
        "short_sides": 600,
        "max_side": 1000,
        "pad_to": 1,
        "scale_rule": "rounded_cap",
        "rounding": "half_even",
    },
    "anchors": {"strides": 16, "scales": [8, 16, 32], "grid": "floor", "step": "stride"},
    "rpn": {"layout": "nhwc", "scores": "pairs"},
    "proposals": {"train_pre_nms": 12000, "test_pre_nms": 6000, "test_post_nms": 300},
}
FPN: dict[str, Any] = {"preset": "torchvision"}


class Batch(NamedTuple):
    """Unflipped images with their RPN outputs."""

    job: Job
    variants: Variants
    grids: Grids
    outputs: list[Outputs]


@dataclass(frozen=True)
class Inputs:
    scratch: Path
    data: Path | None = None  # a VOC folder with a trainval split
    maps: Path | None = None  # one-level maps of some of its images, in the tffrcnn preset's layout
    fpn_maps: Path | None = None  # five-level maps, in the torchvision preset's

    @property
    def voc(self) -> Path:
        if self.data is None and not (self.scratch / "voc").exists():
            write_voc(self.scratch / "voc", 5011)
        return self.data or self.scratch / "voc"

    def variants(self, settings: dict[str, Any], images: int) -> tuple[Job, Variants]:
        """The first `images` of the data set."""
        job = make_job(settings | {"data.root": str(self.voc)})
        return job, variants_of(job, open_dataset(job).entries[:images])

    def batch(self, settings: dict[str, Any], images: int) -> Batch:
        job = make_job(settings | {"data.root": str(self.voc), "image.flip": False})
        folder = self.maps if len(job.anchors.strides) == 1 else self.fpn_maps
        entries = open_dataset(job).entries
        if folder:
            entries = [entry for entry in entries if (folder / f"{entry.image_id}.npz").exists()]
        variants = variants_of(job, entries[:images])
        grids = make_grids(Rules(job), variants.resized)
        rng = np.random.default_rng(0)
        outputs = [
            _load(folder / f"{key[0]}.npz") if folder else imitate_rpn(job, variants, grids, n, rng)
            for n, key in enumerate(variants.keys)
        ]
        return Batch(job, variants, grids, outputs)

    def with_maps(self, images: int) -> tuple[Path, Path]:
        """A VOC folder and its one-level maps, plain and flipped: 32 images' files under `images` names."""
        root, maps = self.scratch / f"repeated-{images}", self.scratch / f"maps-{images}"
        if not root.exists():
            batch = self.batch(ONE_LEVEL, 32)
            (root / "Annotations").mkdir(parents=True)
            maps.mkdir()
            for n in range(images):
                original = n % len(batch.outputs)
                shutil.copy(
                    self.voc / batch.variants.images[original].annotation, root / f"Annotations/{n:07d}.xml"
                )
                for suffix, step in (".npz", 1), (".flipped.npz", -1):
                    if n == original:
                        scores, deltas = (each[:, :, ::step] for each in batch.outputs[n][0])
                        signs = np.tile(np.float32([step, 1, 1, 1]), deltas.shape[3] // 4)
                        np.savez(maps / f"{n:07d}{suffix}", scores_0=scores, deltas_0=deltas * signs)
                    else:
                        shutil.copy(maps / f"{original:07d}{suffix}", maps / f"{n:07d}{suffix}")
        return root, maps

    def linked(self, images: int) -> tuple[Path, Path]:
        """Likewise for a long job, with links in place of copies so as not to fill the disk."""
        root = self.scratch / f"linked-{images}"
        originals = min(images, 32)
        if not root.exists():
            data, maps = self.with_maps(originals)
            for source, folder, suffix in (
                (data / "Annotations", "Annotations", ".xml"),
                (maps, "maps", ".npz"),
                (maps, "maps", ".flipped.npz"),
            ):
                (root / folder).mkdir(parents=True, exist_ok=True)
                for n in range(images):
                    (root / folder / f"{n:07d}{suffix}").hardlink_to(source / f"{n % originals:07d}{suffix}")
        return root, root / "maps"

    def with_pictures(self, images: int) -> Path:
        """A VOC folder with up to 100 pictures, the data set's or generated ones, under `images` names."""
        root = self.scratch / f"pictures-{images}"
        source = self.voc
        if not any(source.glob("JPEGImages/*.jpg")):
            source = self.scratch / "drawn-pictures"
            if not source.exists():
                draw_sample(source, "voc", count=100)
        if not root.exists():
            stems = sorted(file.stem for file in source.glob("JPEGImages/*.jpg"))[:100]
            for folder, suffix in ("Annotations", ".xml"), ("JPEGImages", ".jpg"):
                (root / folder).mkdir(parents=True)
                for n in range(images):
                    original = (source / folder / f"{stems[n % len(stems)]}{suffix}").absolute()
                    (root / folder / f"{n:07d}{suffix}").symlink_to(original)
        return root


@cache
def _classes(job: Job) -> tuple[str, ...]:
    return open_dataset(job).classes.names


def variants_of(job: Job, entries: list[Entry]) -> Variants:
    checker = AnnotationChecker(job, _classes(job))
    root = open_dataset(job).root
    records = (checker.check(read_image_files(root, entry))[0] for entry in entries)
    return make_variants([record for record in records if record], job)[0]


def _load(file: Path) -> Outputs:
    with np.load(file) as archive:
        levels = range(len(archive.files) // 2)
        return [(archive[f"scores_{n}"], archive[f"deltas_{n}"].astype(np.float32)) for n in levels]


def write_voc(root: Path, images: int, objects: int | None = None) -> None:
    """Annotations with about VOC 2007's image sizes, object sizes and, unless given, objects per image."""
    rng = np.random.default_rng(0)
    (root / "Annotations").mkdir(parents=True)
    for image in range(images):
        size = [(500, 375), (500, 333), (375, 500), (500, int(rng.integers(250, 501)))][rng.integers(4)]
        parts = [f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"]
        parts += _objects(rng, size, objects or int(rng.geometric(1 / 3.1)))
        (root / f"Annotations/{image:07d}.xml").write_text("\n".join([*parts, "</annotation>"]))


def _objects(rng: np.random.Generator, size: tuple[int, int], count: int) -> Iterator[str]:
    sides = (
        np.exp(rng.normal(4.8, 0.8, (count, 1)) + rng.normal(0, 0.3, (count, 2))).clip(8, size) - 1
    ).astype(int)
    corners = rng.integers(1, np.array(size) - sides + 1)
    for (x, y), (width, height), name in zip(corners, sides, rng.choice(VOC_CLASSES, count), strict=True):
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
        facts = f"<name>{name}</name><difficult>{rng.random() < 0.2:d}</difficult>"
        yield f"<object>{facts}<bndbox>{box}</bndbox></object>"


def imitate_rpn(job: Job, variants: Variants, grids: Grids, image: int, rng: np.random.Generator) -> Outputs:
    """Maps that cluster as a trained RPN's do: anchors on an object score high, and move towards it."""
    rules = Rules(job)
    anchors = list_anchors(grids, image)
    boxes = variants.take(np.array([image])).ground_truth.boxes
    ious = ops.overlaps(anchors, boxes, rules).astype(np.float32)
    iou = ious.max(axis=1)
    towards = ops.encode(anchors, boxes[ious.argmax(axis=1)], rules)
    deltas = (towards * np.minimum(2 * iou, 0.9)[:, None] + rng.normal(0, 0.1, towards.shape)).astype("f4")
    # Evenly spaced in the order of a noisy IoU, since peers leave the order of equal scores open.
    ranks = (iou + rng.normal(0, 0.1, len(anchors))).argsort().argsort()
    scores = ((ranks + 0.5) / len(ranks)).astype(np.float32)

    outputs = []
    start = 0
    for rows, cols, per_cell in level_shapes(grids, image):
        own = slice(start, start := start + rows * cols * per_cell)
        level = (
            np.stack([1 - scores[own], scores[own]], axis=1)
            if job.rpn.scores == "pairs"
            else 8 * scores[own] - 6
        )
        pair = level.reshape(1, rows, cols, -1), deltas[own].reshape(1, rows, cols, -1)
        axes = (0, 1, 2, 3) if job.rpn.layout == "nhwc" else (0, 3, 1, 2)
        outputs.append((pair[0].transpose(axes).copy(), pair[1].transpose(axes).copy()))
    return outputs
