"""A small VOC data set with RPN maps, which tests edit as a user would."""

import os
import zlib
from unittest import mock

import numpy as np
from PIL import Image

from rpnprep.config import make_job
from rpnprep.geometry.resize import resize
from rpnprep.ops import Rules
from rpnprep.ops.grids import level_shapes, make_grids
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
            outputs = scenes.random_outputs(rng, level_shapes(make_grids(Rules(job), resized), 0), job.rpn)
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


# It notes each picture that it is run on, and can be made to stop the run as Ctrl-C would. The
# variable's name keeps it out of the model's identity.
MODEL = """
import os
import numpy as np

def network(batch, gain):
    with open({calls!r}, "a") as calls:
        calls.write("t" if np.diff(batch[0, 0, 40, :60]).std() < 0.1 else "p")  # only the trial is smooth
    if os.path.getsize({calls!r}) == int(os.environ.get("RAY_TEST_STOPS_AT", 0)):
        raise KeyboardInterrupt
    cells = batch[:, :, 15::16, 15::16] * gain
    return np.tile(cells, (1, 3, 1, 1)), np.tile(cells, (1, 12, 1, 1)) / 10

def first(batch):
    return network(batch, 1)

def second(batch):
    return network(batch, -1)
"""


class ModelWorkspace(Workspace):
    """With pictures in place of maps, and the models `counting:first` and `counting:second`."""

    def __init__(self, folder, images=12, settings=None):
        self.calls = folder / "calls"
        (folder / "data/JPEGImages").mkdir(parents=True)
        (folder / "counting.py").write_text(MODEL.format(calls=str(self.calls)))
        model = {"rpn.source": "counting:first", "rpn.folder": str(folder)}
        super().__init__(
            folder, images, model | {"rpn.layout": "nchw", "rpn.scores": "logits"} | (settings or {})
        )

    def picture(self, image_id):
        return self.data / "JPEGImages" / f"{image_id}.bmp"

    def make_maps(self, image_id, version=0):
        rng = np.random.default_rng([zlib.crc32(image_id.encode()), version])
        Image.fromarray(rng.integers(0, 256, (*self.size(image_id), 3), np.uint8)).save(
            self.picture(image_id)
        )

    def calls_of(self, settings=None, **options):
        """The pictures, and the trial pictures, that a run gives the network."""
        self.calls.write_text("")
        self.run(settings, **options)
        return self.calls.read_text().count("p"), self.calls.read_text().count("t")

    def interrupt(self, after, settings=None, **options):
        """Whether a run was stopped at the network's call `after`, and did not end before."""
        self.calls.write_text("")
        with mock.patch.dict(os.environ, RAY_TEST_STOPS_AT=str(after)):
            try:
                self.run(settings, **options)
            except KeyboardInterrupt:
                return True
        return False
