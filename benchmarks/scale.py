"""Time and memory as the data set, or one image's crowd, grows. Linux only."""

import shutil
import subprocess
from collections.abc import Iterator

from benchmarks.command import measured
from benchmarks.inputs import Inputs, write_voc
from benchmarks.timing import Row

ANCHORS_ONLY = "run", "voc", "--rpn", "none", "--device", "cpu"


def run(inputs: Inputs) -> Iterator[Row]:
    for images in 50_000, 500_000:
        data = inputs.scratch / "large"
        write_voc(data, images)
        subprocess.run(["sync"], check=True)
        for what in "first run, two workers", "nothing changed":
            seconds, peak = measured(*ANCHORS_ONLY, "--data", data, "--out", data / "out", "--workers", 2)
            yield Row(f"{images:,} images, {what}: driver {peak:.0f} MB", seconds)
        shutil.rmtree(data)


def crowd(inputs: Inputs) -> Iterator[Row]:
    """One image under FPN anchors, in-process."""
    peaks = {}
    for objects in 3, 3, 3000, 30_000:  # the first compiles, if it must
        data = inputs.scratch / "crowd"
        write_voc(data, 1, objects=objects)
        seconds, peaks[objects] = measured(
            *ANCHORS_ONLY, "--data", data, "--out", data / "out", "--preset", "torchvision"
        )
        shutil.rmtree(data)
        if objects > 3:
            yield Row(
                f"an image with {objects:,} objects, FPN: adds {peaks[objects] - peaks[3]:.0f} MB", seconds
            )
