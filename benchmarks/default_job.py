"""What a user waits for: the default job beside the first release's, and `fit`, as whole commands."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import RPNPREP, fresh, timed, with_stages
from benchmarks.inputs import Inputs
from benchmarks.timing import Row
from rpnprep.support.cores import usable_cores

FIRST_RELEASE = "7d8d713"
EVERY_CORE = {"OMP_NUM_THREADS": str(usable_cores())}  # which the other suites set to 1
SIX_SIDES = "--preset=detectron2", "--set=image.short_sides=[640, 672, 704, 736, 768, 800]"


def run(inputs: Inputs) -> Iterator[Row]:
    release, out = inputs.scratch / "first-release", inputs.scratch / "default"
    release.mkdir()
    archive = subprocess.check_output(
        ["git", "archive", FIRST_RELEASE, "pipeline"], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "x", "-C", release], input=archive, check=True)
    old = {"PYTHONPATH": str(release / "pipeline")}
    small, large = ["--data", inputs.with_pictures(4)], _with_pictures(inputs)
    for environment in {}, old:  # so that neither compiles or downloads while it is timed
        fresh(out, *small, **environment)

    (ours, summary), (theirs, _) = fresh(out, *large), fresh(out, *large, **old)
    first, *stages = with_stages(f"the default job, {summary['images']:,} pictures", ours, summary)
    yield first._replace(peer="release 0.1.0", theirs=theirs, target=5)
    yield from stages
    yield Row("the same, at Detectron2's six short sides", fresh(out, *large, *SIX_SIDES)[0])
    for images in 25, 250:
        seconds, _ = fresh(out, "--data", inputs.with_pictures(images), **EVERY_CORE)
        yield Row(f"the default job, {images} pictures", seconds)


def fit(inputs: Inputs) -> Iterator[Row]:
    for data in ["--data", inputs.with_pictures(250)], _with_pictures(inputs):
        seconds, text = timed(
            [*RPNPREP, "fit", "voc", *data, "--to", inputs.scratch / "rpn.onnx", "--replace", "--json"],
            **EVERY_CORE,
        )
        result = json.loads(text)
        yield Row(f"fit, {result['images']:,} pictures, {result['epochs']} epochs", seconds)


def _with_pictures(inputs: Inputs) -> list[object]:
    if (inputs.voc / "ImageSets/Main/train_images.txt").exists():
        return ["--data", inputs.voc, "--split", "train_images"]
    return ["--data", inputs.with_pictures(2500)]
