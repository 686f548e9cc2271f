"""The whole job once at COCO's size, and then each thing that is done with its output. Linux only."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import rpnprep
from benchmarks import shuffled
from benchmarks.command import measured
from benchmarks.inputs import Inputs
from benchmarks.one_epoch import peak_mb
from benchmarks.timing import Row


def run(inputs: Inputs, images: int = shuffled.MANY) -> Iterator[Row]:
    out, exported = inputs.scratch / "coco-size", inputs.scratch / "coco-size.pkl"
    yield _step("run", "voc", "--out", out, "--device", "cpu", *shuffled.job_options(inputs, images))
    reader = rpnprep.open(out)
    sizes = [len(reader[n].proposals()[1]) for n in range(64)]  # the rest repeat these
    stored = sum(receipt.size for receipt in reader.manifest.files.values())
    print(f"    {len(reader):,} rows of {min(sizes):,} to {max(sizes):,} proposals, {stored / 1e9:.1f} GB")
    yield _step("report", out, "--to", inputs.scratch / "coco-size.html")
    yield _step("verify", out)
    yield _step("export", out, "--format", "detectron2", "--to", exported)
    exported.unlink()
    yield from shuffled.epochs(inputs, out, images)
    shutil.rmtree(out)


def _step(command: str, *arguments: Any) -> Row:
    peaks: dict[str, float] = {}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(measured, command, *arguments)
        while not running.done():
            for driver in _children("self"):
                _note_peaks_below(driver, peaks)
            time.sleep(0.5)
    seconds, peak = running.result()
    others = f", largest child {max(peaks.values()):.0f} MB" if peaks else ""
    return Row(f"{command}: {peak:.0f} MB{others}; load {os.getloadavg()[0]:.1f}", seconds)


def _note_peaks_below(process: str, peaks: dict[str, float]) -> None:
    for child in _children(process):
        with suppress(OSError):  # it has ended
            peaks[child] = peak_mb(child) or peaks.get(child, 0)
        _note_peaks_below(child, peaks)


def _children(process: str) -> list[str]:
    with suppress(OSError):
        threads = Path(f"/proc/{process}/task").iterdir()
        return [child for thread in threads for child in (thread / "children").read_text().split()]
    return []
