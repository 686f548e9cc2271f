"""Time and peak memory of loading a COCO file of train2017's size, beside pycocotools.

The file is generated, polygons included. Each loader runs in a process of its own, is timed with its
imports, and must find the same boxes.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.timing import Row

if TYPE_CHECKING:
    from benchmarks.inputs import Inputs

FILE = "annotations/instances_train2017.json"
WIDTH, HEIGHT = 640, 480

GroundTruth = Iterable[tuple[str, str, list[float]]]  # image id, class name, corners


def generate(root: Path, images: int, objects: int) -> None:
    """As in train2017: 80 classes, 1% crowds in run lengths, and objects that are not grouped by image."""
    rng = random.Random(0)
    outlines = [
        json.dumps([[round(rng.uniform(0, HEIGHT), 2) for _ in range(2 * rng.randint(6, 45))]])
        for _ in range(1000)
    ]
    crowd = json.dumps({"counts": [rng.randrange(HEIGHT) for _ in range(600)], "size": [HEIGHT, WIDTH]})
    pictures = [
        {
            "license": 3,
            "file_name": f"{number:012d}.jpg",
            "coco_url": f"http://images.example.org/train2017/{number:012d}.jpg",
            "height": HEIGHT,
            "width": WIDTH,
            "date_captured": "2013-11-14 11:18:45",
            "flickr_url": f"http://photos.example.org/4/{number:024d}_z.jpg",
            "id": number,
        }
        for number in range(images)
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    (root / FILE).parent.mkdir()
    with open(root / FILE, "w", encoding="utf-8") as file:
        file.write(f'{{"images": {json.dumps(pictures)}, "annotations": [')
        for number in range(objects):
            is_crowd = rng.random() < 0.01
            box = [round(rng.uniform(1, side / 2), 2) for side in (WIDTH, HEIGHT, WIDTH, HEIGHT)]
            fields = {
                "area": box[2] * box[3] / 2,
                "iscrowd": int(is_crowd),
                "image_id": rng.randrange(images),
                "bbox": box,
                "category_id": rng.randint(1, 80),
                "id": number,
            }
            outline = crowd if is_crowd else rng.choice(outlines)
            file.write(f'{"," * (number > 0)}{{"segmentation": {outline}, {json.dumps(fields)[1:]}')
        file.write(f'], "categories": {json.dumps(categories)}}}')


def load_rpnprep(root: Path) -> GroundTruth:
    from rpnprep.config import make_job
    from rpnprep.datasets import AnnotationChecker, open_dataset, read_image_files

    job = make_job({"data.format": "coco", "data.root": str(root)})
    dataset = open_dataset(job)
    classes = dataset.classes.names
    checker = AnnotationChecker(job, classes)
    records = (checker.check(read_image_files(root, entry))[0] for entry in dataset.entries)
    return (
        (record.image_id, classes[number - 1], list(box))
        for record in records
        if record is not None
        for number, box in zip(record.classes, record.boxes, strict=True)
    )


def load_pycocotools(root: Path) -> GroundTruth:
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(str(root / FILE))
    return (
        (str(each["image_id"]), coco.cats[each["category_id"]]["name"], [x, y, x + w, y + h])
        for each in coco.anns.values()
        for x, y, w, h in [each["bbox"]]
    )


LOADERS: dict[str, Callable[[Path], GroundTruth]] = {"rpnprep": load_rpnprep, "pycocotools": load_pycocotools}


def measure(loader: str, root: Path) -> dict[str, Any]:
    start = time.perf_counter()
    objects = LOADERS[loader](root)
    loaded = time.perf_counter()
    checksum = sum(zlib.crc32(repr(each).encode()) for each in objects)  # a sum, so order doesn't count
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return {"load": loaded - start, "walk": time.perf_counter() - start, "peak": peak, "checksum": checksum}


def run(inputs: "Inputs") -> Iterator[Row]:
    root = inputs.scratch / "coco"
    root.mkdir()
    generate(root, 118_000, 860_000)
    commands = ([sys.executable, "-m", "benchmarks.coco_load", loader, str(root)] for loader in LOADERS)
    ours, theirs = (json.loads(subprocess.check_output(command)) for command in commands)
    assert ours["checksum"] == theirs["checksum"]
    work = f"load COCO, train2017's size, in {ours['peak']:.0f} MB"
    peer = f"pycocotools, {theirs['peak']:.0f} MB"
    yield Row(work, ours["load"], peer, theirs["load"], 3)
    yield Row("and then visit every box, which we also check", ours["walk"], "pycocotools", theirs["walk"])


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
