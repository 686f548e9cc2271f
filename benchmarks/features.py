"""Each feature as a whole process, through each interface, on some pictures and on ten times as many."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.command import measured
from benchmarks.default_job import EVERY_CORE
from benchmarks.inputs import Inputs
from benchmarks.proposal_files import FORMATS
from benchmarks.timing import Row

FEW = 1000
Step = tuple[str, tuple[float, float]]  # what was done, and its seconds and peak MB

PROGRAMS = {
    "rpnprep.run, nothing changed": "rpnprep.run(out)",
    "rpnprep.status": "rpnprep.status(out)",
    "rpnprep.check": "rpnprep.check(out)",
    "rpnprep.verify": "rpnprep.verify(out)",
    "rpnprep.export": "rpnprep.export(out, 'mmdet', out + '.pkl')",
    "rpnprep.open, and one record": "rpnprep.open(out)[0].roi_sample()",
    "the reader, an epoch of both samples": """
for record in rpnprep.open(out).for_epoch(1):
    record.anchor_sample(), record.roi_sample()
""",
    "the reader, 50 padded batches of 4": """
import random
from rpnprep.reader import collate
records = rpnprep.open(out)
for _ in range(50):
    collate([records[n] for n in random.sample(range(len(records)), 4)])
""",
    "torchvision's data set, and 200 items": """
from rpnprep.frameworks.torchvision import dataset
shards = dataset(out)
for n in range(200):
    shards[n * 7919 % len(shards)]
""",
    "pandas, the proposals": "import pandas; pandas.read_parquet(out + '/proposals')",
}


def run(inputs: Inputs, few: int = FEW) -> Iterator[Row]:
    list(_steps(inputs, 40))  # compiles the kernels
    small = dict(_steps(inputs, few))
    for work, (seconds, peak) in _steps(inputs, 10 * few):
        yield Row(
            f"{work}: {few:,}, {small[work][1]:.0f} MB",
            small[work][0],
            f"{10 * few:,}, {peak:.0f} MB",
            seconds,
        )


def _steps(inputs: Inputs, images: int) -> Iterator[Step]:
    folder = inputs.scratch / "features"
    data, out, other = folder / "data", folder / "out", folder / "other"
    shutil.copytree(inputs.with_pictures(images), data, symlinks=True)
    job = "voc", "--data", data, "--preset", "torchvision", "--device", "cpu"
    yield "run", _command("run", *job, "--out", out)
    yield "run, nothing changed", _command("run", out)
    _move_an_object(data / "Annotations/0000007.xml")
    yield "run, one label changed", _command("run", out)
    for name in "Annotations/{}.xml", "JPEGImages/{}.jpg":
        shutil.copy(data / name.format("0000001"), data / name.format("0000001a"))
    yield "run, one image added", _command("run", out)
    yield "run, another seed", _command("run", out, "--set", "seed=1")
    for name in "status", "check", "verify":
        yield name, _command(name, out)
    yield "show", _command("show", out, "0000007", "--to", folder / "shown.png")
    yield "tune", _command("tune", out)
    yield "report", _command("report", out, "--to", folder / "report.html")
    for format, name in FORMATS.items():
        yield f"export as {format}", _command("export", out, "--format", format, "--to", folder / name)
        shutil.rmtree(other, ignore_errors=True)
        yield f"run on a {format} file", _command("run", *job, "--proposals", folder / name, "--out", other)
    yield "report, two outputs", _command("report", out, other, "--to", folder / "report.html")
    for work, program in PROGRAMS.items():
        yield work, measured(out, program=f"import sys, rpnprep; out = sys.argv[1]\n{program}", **EVERY_CORE)
    shutil.rmtree(folder)


def _command(*arguments: Any) -> tuple[float, float]:
    return measured(*arguments, **EVERY_CORE)


def _move_an_object(annotation: Path) -> None:
    before, _, after = annotation.read_text().partition("<xmin>")
    annotation.unlink()  # a link to the original
    annotation.write_text(f"{before}<xmin>1{after[after.index('</xmin>') :]}")
