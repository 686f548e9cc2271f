"""The whole command, from process start to exit."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.inputs import ONE_LEVEL, Inputs
from benchmarks.timing import Row
from rpnprep.config import make_job

RPNPREP = [sys.executable, "-m", "rpnprep"]

MAIN = "from rpnprep.cli import main; main()"
# A process reports its own peak: the one that the system gives its parent includes the parent's.
PRINT_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"


def timed(command: list[Any], **environment: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, env=os.environ | environment
    )
    return time.perf_counter() - started, done.stdout.decode()


def measured(*arguments: Any, program: str = MAIN, **environment: str) -> tuple[float, float]:
    """Seconds and peak MB of a Python program, by default the command, without its children's memory."""
    seconds, text = timed([sys.executable, "-c", PRINT_PEAK + program, *arguments], **environment)
    return seconds, int(text.rpartition("VmHWM:")[2].split()[0]) / 1024


def fresh(
    out: Path, *arguments: Any, device: str = "cpu", **environment: str
) -> tuple[float, dict[str, Any]]:
    """Seconds for a first run into `out`, and its summary."""
    shutil.rmtree(out, ignore_errors=True)
    seconds, text = timed(
        [*RPNPREP, "run", "voc", "--out", out, "--device", device, "--json", *arguments], **environment
    )
    return seconds, json.loads(text)


def run(inputs: Inputs) -> Iterator[Row]:
    out = inputs.scratch / "command"
    anchors = ["--data", inputs.voc, "--rpn", "none"]
    yield Row("rpnprep --help", statistics.median(timed([*RPNPREP, "--help"])[0] for _ in range(5)))
    runs = sorted((fresh(out, *anchors) for _ in range(3)), key=lambda pair: pair[0])
    yield from with_stages(f"anchors only, {runs[1][1]['tables']['images']['rows']:,} rows", *runs[1])
    again = [*RPNPREP, "run", "voc", "--out", out, *anchors]
    yield Row("the same again, nothing changed", statistics.median(timed(again)[0] for _ in range(3)))

    rules = as_options(ONE_LEVEL)
    data, maps = inputs.with_maps(32)
    small = ["--data", data, "--rpn", maps, *rules]
    fresh(out, *small)
    cold = fresh(out, *small, RPNPREP_CACHE=str(inputs.scratch / "empty-cache"))[0]
    yield Row("compiling the kernels, once per machine", cold - fresh(out, *small)[0])

    data, maps = inputs.with_maps(2500)
    ours, summary = fresh(out, "--data", data, "--rpn", maps, *rules)
    script = inputs.scratch / "script"
    theirs, _ = timed([sys.executable, "-m", "benchmarks.torchvision_script", data, maps, script])
    _compare(out, script)
    first, *stages = with_stages("maps on disk to Parquet, 5,000 rows", ours, summary)
    yield first._replace(peer="torchvision script", theirs=theirs, target=10)
    yield from stages
    again = [*RPNPREP, "run", "voc", "--out", out, "--data", data, "--rpn", maps, *rules]
    yield Row("the same again, nothing changed", timed(again)[0])


def workers(inputs: Inputs) -> Iterator[Row]:
    data, maps = inputs.linked(30_000)
    one, two = (
        fresh(inputs.scratch / "long", "--data", data, "--rpn", maps, "--workers", n)[0] for n in (1, 2)
    )
    shutil.rmtree(inputs.scratch / "long")
    yield Row("maps on disk to Parquet, 60,000 rows, two workers", two, "one worker", one, 1.8)


def as_options(settings: dict[str, Any]) -> list[str]:
    usual = make_job({"preset": settings["preset"]}).dotted() | {"preset": None}
    chosen = make_job(settings).dotted()
    return [f"--set={key}={json.dumps(value)}" for key, value in chosen.items() if value != usual[key]]


def with_stages(work: str, seconds: float, summary: dict[str, Any]) -> Iterator[Row]:
    workers = summary["ran"]["workers"]
    yield Row(f"{work}, {f'{workers} workers' if workers else 'in-process'}", seconds)
    spent = {stage: total / max(workers, 1) for stage, total in summary["stage_seconds"].items()}
    for stage, part in (spent | {"starting, planning and stopping": seconds - sum(spent.values())}).items():
        yield Row(f"    {stage}", part)


def _compare(out: Path, script: Path) -> None:
    key = ["image_id", "flipped"]
    anchors, proposals, theirs = (
        pd.read_parquet(path).sort_values(key).itertuples()
        for path in (out / "anchor_targets", out / "proposals", script)
    )
    for targets, kept, row in zip(anchors, proposals, theirs, strict=True):
        assert np.array_equal(targets.fg_index, row.fg_index)
        assert np.array_equal(targets.ignore_index, row.ignore_index)
        boxes = np.stack([kept.x1, kept.y1, kept.x2, kept.y2], axis=1)
        peers.check_proposals(boxes, kept.score, row.proposals.reshape(-1, 4), row.score)
