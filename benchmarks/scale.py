"""Time and memory as the data set, or one image's crowd, grows. Linux only."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.command import timed
from benchmarks.inputs import Inputs, write_voc
from benchmarks.timing import Row

# The command, ending with its own peak memory. That of a child process, such as Ray's, is not counted.
MEASURED = """
import atexit, re
from rpnprep.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def measured(*arguments: Any) -> tuple[float, float]:
    """Seconds, and the driver's peak MB."""
    seconds, text = timed(
        [sys.executable, "-c", MEASURED, "run", "voc", "--rpn", "none", "--device", "cpu", *arguments]
    )
    return seconds, int(text.split()[-1]) / 1024


def run(inputs: Inputs) -> Iterator[Row]:
    for images in 50_000, 500_000:
        data = inputs.scratch / "large"
        write_voc(data, images)
        subprocess.run(["sync"], check=True)
        for what in "first run, two workers", "nothing changed":
            seconds, peak = measured("--data", data, "--out", data / "out", "--workers", 2)
            yield Row(f"{images:,} images, {what}: driver {peak:.0f} MB", seconds)
        shutil.rmtree(data)


def crowd(inputs: Inputs) -> Iterator[Row]:
    """One image under FPN anchors, in-process."""
    peaks = {}
    for objects in 3, 3, 3000, 30_000:  # the first compiles, if it must
        data = inputs.scratch / "crowd"
        write_voc(data, 1, objects=objects)
        seconds, peaks[objects] = measured("--data", data, "--out", data / "out", "--preset", "torchvision")
        shutil.rmtree(data)
        if objects > 3:
            yield Row(
                f"an image with {objects:,} objects, FPN: adds {peaks[objects] - peaks[3]:.0f} MB", seconds
            )
