"""Time and peak memory of loading a COCO file of train2017's size, beside pycocotools.

    python benchmarks/coco_load.py [--images 118000] [--objects 860000] [--repeats 1]

The file is generated, polygons included. Each loader runs in a process of its own, is timed with its
imports, and must find the same boxes. The status is 1 unless rpnprep is 3x faster in less memory.
"""

import argparse
import contextlib
import io
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

FILE = "annotations/instances_train2017.json"
WIDTH, HEIGHT = 640, 480
TARGET = 3

Objects = Iterable[tuple[str, str, list[float]]]  # image id, class name, corners


def generate(root: Path, images: int, objects: int) -> None:
    """As in train2017: 80 classes, 1% crowds in run lengths, and objects that are not grouped by image."""
    draw = random.Random(0)
    outlines = [
        json.dumps([[round(draw.uniform(0, HEIGHT), 2) for _ in range(2 * draw.randint(6, 45))]])
        for _ in range(1000)
    ]
    crowd = json.dumps({"counts": [draw.randrange(HEIGHT) for _ in range(600)], "size": [HEIGHT, WIDTH]})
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
            is_crowd = draw.random() < 0.01
            box = [round(draw.uniform(1, side / 2), 2) for side in (WIDTH, HEIGHT, WIDTH, HEIGHT)]
            fields = {
                "area": box[2] * box[3] / 2,
                "iscrowd": int(is_crowd),
                "image_id": draw.randrange(images),
                "bbox": box,
                "category_id": draw.randint(1, 80),
                "id": number,
            }
            outline = crowd if is_crowd else draw.choice(outlines)
            file.write(f'{"," * (number > 0)}{{"segmentation": {outline}, {json.dumps(fields)[1:]}')
        file.write(f'], "categories": {json.dumps(categories)}}}')


def load_rpnprep(root: Path) -> Objects:
    from rpnprep.config import make_job
    from rpnprep.datasets import Reading, open_dataset, read_input, resolve_classes

    job = make_job({"data.format": "coco", "data.root": str(root)})
    dataset = open_dataset(job.data)
    classes = resolve_classes(dataset, job.data, (), ())
    reading = Reading(job, classes)
    records = (reading.record(read_input(root, entry))[0] for entry in dataset.entries)
    return (
        (record.image_id, classes[number - 1], list(box))
        for record in records
        if record is not None
        for number, box in zip(record.classes, record.boxes, strict=True)
    )


def load_pycocotools(root: Path) -> Objects:
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(str(root / FILE))
    return (
        (str(each["image_id"]), coco.cats[each["category_id"]]["name"], [x, y, x + w, y + h])
        for each in coco.anns.values()
        for x, y, w, h in [each["bbox"]]
    )


LOADERS: dict[str, Callable[[Path], Objects]] = {"rpnprep": load_rpnprep, "pycocotools": load_pycocotools}


def measure(loader: str, root: Path) -> dict[str, Any]:
    start = time.perf_counter()
    objects = LOADERS[loader](root)
    loaded = time.perf_counter()
    checksum = sum(zlib.crc32(repr(each).encode()) for each in objects)  # a sum, so order doesn't count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"load": loaded - start, "walk": time.perf_counter() - loaded, "peak": peak, "checksum": checksum}


def measure_apart(loader: str, root: Path, repeats: int) -> dict[str, Any]:
    command = [sys.executable, __file__, "--measure", loader, str(root)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
    return min(runs, key=lambda run: run["load"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    parser.add_argument("--repeats", type=int, default=1, help="runs of each loader; the fastest counts")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], Path(options.measure[1]))))
        return 0

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        generate(root, options.images, options.objects)
        size = (root / FILE).stat().st_size
        print(f"{options.images:,} images, {options.objects:,} objects, {size / 1e6:,.0f} MB")
        ours, theirs = (measure_apart(loader, root, options.repeats) for loader in LOADERS)
    print(f"{'':12} {'load':>8} {'peak':>9}   then visiting every box")
    for loader, run in zip(LOADERS, (ours, theirs), strict=True):
        print(f"{loader:12} {run['load']:6.2f} s {run['peak'] / 1e6:6,.0f} MB   {run['walk']:.2f} s")
    speed, memory = theirs["load"] / ours["load"], ours["peak"] / theirs["peak"]
    agree = ours["checksum"] == theirs["checksum"]
    print(f"{speed:.1f}x as fast, in {memory:.0%} of the memory; the boxes {'agree' if agree else 'DIFFER'}")
    return 0 if agree and speed >= TARGET and memory < 1 else 1


if __name__ == "__main__":
    sys.exit(main())
