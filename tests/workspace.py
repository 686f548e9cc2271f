"""A small VOC data set with RPN maps, which tests edit as a user would."""

import zlib

import numpy as np

from rpnprep.config import make_job
from rpnprep.geometry.grids import level_shapes, make_grids
from rpnprep.geometry.resize import resize
from tests import running, scenes

# Small images and anchors keep the maps at a few KB.
SETTINGS = {
    "image.short_sides": 96,
    "image.max_side": 160,
    "anchors.scales": [1, 2, 3],
    "anchor_targets.batch_size": 32,
    "proposals.min_size": 4,
    "proposals.train_post_nms": 60,
    "roi_targets.batch_size": 24,
    "output.shard_size": 4,
}
NAMES = ["cat", "dog", "person", "dontcare"]


class Workspace:
    def __init__(self, folder, images=12, settings=None):
        self.folder, self.data, self.maps, self.out = folder, folder / "data", folder / "maps", folder / "out"
        self.settings = SETTINGS | {"rpn.source": str(self.maps)} | (settings or {})
        (self.data / "Annotations").mkdir(parents=True)
        self.maps.mkdir()
        for number in range(images):
            self.add(f"{10 * number:04d}")

    @property
    def image_ids(self):
        return sorted(path.stem for path in (self.data / "Annotations").iterdir())

    def annotation(self, image_id):
        return self.data / "Annotations" / f"{image_id}.xml"

    def add(self, image_id, version=0):
        self.annotate(image_id, version)
        self.make_maps(image_id, version)

    def remove(self, image_id):
        self.annotation(image_id).unlink()

    def size(self, image_id):
        return [(120, 160), (160, 120), (130, 130)][zlib.crc32(image_id.encode()) % 3]

    def annotate(self, image_id, version=0, objects=None):
        """`objects` are (name, xmin, ymin, xmax, ymax, difficult); random ones by default."""
        rng, (height, width) = (
            np.random.default_rng([zlib.crc32(image_id.encode()), version]),
            self.size(image_id),
        )
        if objects is None:
            corners = rng.integers(1, 60, (rng.integers(1, 5), 2))
            objects = [
                (rng.choice(NAMES), *xy, *(xy + rng.integers(15, 60, 2)), rng.random() < 0.2)
                for xy in corners
            ]
        box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        parts = [
            f"<object><name>{name}</name><difficult>{int(difficult)}</difficult>{box.format(*corners)}</object>"
            for name, *corners, difficult in objects
        ]
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        self.annotation(image_id).write_text(f"<annotation>{size}{''.join(parts)}</annotation>")

    def make_maps(self, image_id, version=0):
        job, rng = make_job(self.settings), np.random.default_rng([zlib.crc32(image_id.encode()), version])
        for flipped, side in job.image.variants:
            resized, _ = resize(np.array([self.size(image_id)]), np.array([side]), job.image)
            outputs = scenes.random_outputs(rng, level_shapes(make_grids(job, resized), 0), job.rpn)
            folder = self.maps / str(side) if len(job.image.short_sides) > 1 else self.maps
            folder.mkdir(exist_ok=True)
            arrays = {
                f"{name}_{n}": pair[k]
                for n, pair in enumerate(outputs)
                for k, name in enumerate(["scores", "deltas"])
            }
            np.savez(folder / f"{image_id}{'.flipped' * flipped}.npz", **arrays)

    def run(self, settings=None, out=None, **options):
        return running.run(self.data, out or self.out, self.settings | (settings or {}), **options)

    def fresh(self, settings=None):
        """The tables of a first run on the data as it now is."""
        out = self.folder / f"fresh-{len(list(self.folder.iterdir()))}"
        self.run(settings, out)
        return running.tables(out)

    def arguments(self, *more, out=None):
        """For `rpnprep run` and the commands that take a job."""
        settings = [f"--set={key}={value}" for key, value in self.settings.items()]
        return [
            "voc",
            "--data",
            str(self.data),
            *settings,
            "--set",
            f"output.dir={out or self.out}",
            *map(str, more),
        ]
