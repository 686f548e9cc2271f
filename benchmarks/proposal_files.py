"""Files of boxes: COCO's average recall beside faster-coco-eval, and the memory of imports and exports.

The data is generated. For recall, the peer starts with its boxes in memory, and we start from the output.
"""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rpnprep
from benchmarks.command import measured
from benchmarks.timing import Row, race
from rpnprep.reader.unflipped import Unflipped
from rpnprep.report.coco_objects import object_finder
from rpnprep.report.coco_recall import COUNTS, CocoTally

if TYPE_CHECKING:
    from benchmarks.inputs import Inputs

SIZE = np.array([640, 480])
OBJECTS, PROPOSALS = 7, 1000  # in each image
SCORED_IMAGES = 1000
ANNOTATIONS = "annotations/instances_val.json"
FORMATS = {"coco": "p.json", "detectron2": "d.pkl", "mmdet": "m.pkl"}


def generate(root: Path, images: int) -> None:
    """As in COCO, 1% of the objects are crowds. A tenth of the proposals lie near an object."""
    rng = np.random.default_rng(0)

    def random_boxes(count: int) -> Any:
        sides = SIZE * np.exp(rng.uniform(-4, -0.2, (count, 1)) + rng.uniform(-0.2, 0.2, (count, 2)))
        return np.hstack([rng.random((count, 2)) * (SIZE - sides - 0.02), sides]).round(2)

    objects = random_boxes(images * OBJECTS)
    document = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(images)],
        "annotations": [
            {"id": n + 1, "image_id": n // OBJECTS, "category_id": 1 + n % 80, "bbox": box}
            | {"area": box[2] * box[3] * 0.6, "iscrowd": int(n % 100 == 0)}
            for n, box in enumerate(objects.tolist())
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, 81)],
    }
    (root / ANNOTATIONS).parent.mkdir(parents=True)
    (root / ANNOTATIONS).write_text(json.dumps(document))
    image = np.arange(images).repeat(PROPOSALS)
    boxes = random_boxes(len(image))
    near = objects[image[::10] * OBJECTS + rng.integers(OBJECTS, size=len(image) // 10)]
    boxes[::10] = near + rng.uniform(-0.25, 0.25, near.shape) * np.tile(near[:, 2:], 2)
    columns = dict(zip("xywh", boxes.T.astype(np.float32), strict=True))
    pq.write_table(
        pa.table({"image_id": image, **columns, "score": rng.random(len(image), np.float32)}),
        root / "p.parquet",
    )


def command(work: str, *arguments: object) -> Row:
    seconds, peak = measured(*arguments)
    return Row(f"{work}, in {peak:.0f} MB", seconds)


def imported(root: Path, name: str) -> Row:
    work = f"run on {name}, of {os.path.getsize(root / name) / 1e6:.0f} MB"
    job = "coco", "--data", root, "--preset", "detectron2", "--set", "image.flip=false", "--workers", 0
    return command(work, "run", *job, "--proposals", root / name, "--out", root / f"{name}.out")


def recall(inputs: "Inputs") -> Iterator[Row]:
    import faster_coco_eval

    root = inputs.scratch / "recall"
    generate(root, SCORED_IMAGES)
    imported(root, "p.parquet")
    reader = rpnprep.open(root / "p.parquet.out")
    stored = Unflipped(reader.location, reader.manifest, reader.job.image.stored_side(None))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = faster_coco_eval.COCO(str(root / ANNOTATIONS))
        found = truth.loadRes(rpnprep.export(root / "p.parquet.out", "coco", root / "p.json").file)

    def ours() -> Any:
        tally = CocoTally(reader.job, object_finder(reader))
        for shard in reader.manifest.shards:
            tally.add(stored.rows("images", shard.number), stored.rows("proposals", shard.number, ("score",)))
        return list(tally.result().average_recall.values())

    def theirs() -> Any:
        evaluation = faster_coco_eval.COCOeval_faster(truth, found, "bbox", print_function=lambda *text: None)
        evaluation.params.useCats = 0
        evaluation.params.maxDets = list(COUNTS)
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation.eval["recall"][:, 0].mean(axis=0)

    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-6)
    seconds = race([ours, theirs], SCORED_IMAGES, rounds=3)
    yield Row(
        "COCO's average recall, per image of 1,000 proposals", seconds[0], "faster-coco-eval", seconds[1], 2
    )
    whole = command(
        "the whole `rpnprep report`, per image", "report", reader.location.root, "--to", root / "r.html"
    )
    yield Row(whole.work, whole.ours / SCORED_IMAGES, "faster-coco-eval", seconds[1])


def files(inputs: "Inputs") -> Iterator[Row]:
    """Memory should hardly differ between the two sizes."""
    for images in 1000, 10_000:
        root = inputs.scratch / f"files-{images}"
        generate(root, images)
        yield imported(root, "p.parquet")
        for format, name in FORMATS.items():
            arguments = root / "p.parquet.out", "--format", format, "--to", root / name
            yield command(f"export {images:,} images of 1,000 as {format}", "export", *arguments)
            yield imported(root, name)
