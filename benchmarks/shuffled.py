"""A shuffled epoch out of COCO's number of images, beside the same out of few. Linux only."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.command import as_options, fresh, timed
from benchmarks.inputs import ONE_LEVEL, Inputs
from benchmarks.timing import Row

FEW, MANY = 2500, 118_000
FULL_ROWS = "--set=proposals.nms_threshold=0.8"  # at 0.7, half of the generated maps give under 2,000
DISK_BYTES = 200_000  # for each image: its rows, and the reader's copies of them


def run(inputs: Inputs, images: int = MANY) -> Iterator[Row]:
    out = inputs.scratch / "many"
    precompute(inputs, images, out)
    yield from epochs(inputs, out, images)
    shutil.rmtree(out)


def job_options(inputs: Inputs, images: int) -> list[Any]:
    if shutil.disk_usage(inputs.scratch).free < (needed := images * DISK_BYTES):
        raise SystemExit(f"{images:,} images need {needed / 1e9:.0f} GB in {inputs.scratch}; set TMPDIR")
    data, maps = inputs.linked(images)
    return ["--data", data, "--rpn", maps, *as_options(ONE_LEVEL), FULL_ROWS]


def precompute(inputs: Inputs, images: int, out: Path) -> None:
    fresh(out, *job_options(inputs, images))


def epochs(inputs: Inputs, out: Path, images: int) -> Iterator[Row]:
    """In CPU time. The first epoch starts with nothing cached, and the next is another process's."""
    few = inputs.scratch / "few"
    precompute(inputs, FEW, few)
    cache = inputs.scratch / "reader-cache"
    for what, method in ("anchors", "anchor_sample"), ("RoIs", "roi_sample"):
        for epoch, which in enumerate(["first", "next"]):
            small, large = (_epoch_apart(each, method, epoch, cache) for each in (few, out))
            ratio = large["cpu"] / small["cpu"]
            yield Row(f"{what}, {which} epoch, {FEW:,} images: {small['peak']:.0f} MB", small["cpu"])
            yield Row(
                f"    {images:,}: {ratio:.1f} times, {large['peak']:.0f} MB, in {large['seconds']:.0f} s; "
                f"{'meets' if ratio < 3 and large['peak'] < 300 else 'MISSES'} 3 times, 300 MB",
                large["cpu"],
            )
        shutil.rmtree(cache / "rows", ignore_errors=True)
    shutil.rmtree(few)


def _epoch_apart(out: Path, method: str, epoch: int, cache: Path) -> dict[str, float]:
    environment = {"RPNPREP_CACHE": str(cache), "RPNPREP_READER_GB": "20"}
    if not (cache / f"compiled-{method}").exists():  # the compiler's memory is not the reader's
        script = f"import rpnprep; rpnprep.open({str(out)!r})[0].{method}()"
        timed([sys.executable, "-c", script], **environment)
        (cache / f"compiled-{method}").touch()
    return json.loads(
        timed([sys.executable, "-m", "benchmarks.one_epoch", out, method, epoch], **environment)[1]
    )
