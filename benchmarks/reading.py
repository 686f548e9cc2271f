"""The reader on one core: shuffled, with a fresh draw, from a newly opened output."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rpnprep
from benchmarks import peers
from benchmarks.inputs import FPN, ONE_LEVEL, Inputs
from benchmarks.timing import Row, race
from rpnprep.config import make_job
from rpnprep.executor.run import run_plan
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.planner.plan import make_plan
from rpnprep.reader import Record


def run(inputs: Inputs) -> Iterator[Row]:
    classic = _precompute(inputs.voc, inputs.scratch / "read-classic", {})
    yield Row("reader, sparse anchor targets", _epoch(classic, Record.anchor_sample))
    yield Row("reader, dense anchor targets", _epoch(classic, Record.anchor_targets))

    pyramid = _precompute(inputs.voc, inputs.scratch / "read-fpn", FPN)
    job, variants = inputs.variants(FPN, 16)
    peer, tensors = (
        peers.Torchvision(job),
        peers.as_tensors(variants, make_grids(Rules(job), variants.resized)),
    )
    for image, record in zip(tensors, rpnprep.open(pyramid), strict=False):
        np.testing.assert_array_equal(record.anchor_labels(), peer.anchor_targets(image)[0])
    for name, read in ("sparse", Record.anchor_sample), ("dense", Record.anchor_targets):
        (theirs,) = race(
            [lambda d=name == "dense": [peer.anchor_targets(each, d) for each in tensors]], len(tensors)
        )
        yield Row(f"reader, {name} anchor targets, FPN", _epoch(pyramid, read), "torchvision", theirs, 20)

    data, maps = inputs.with_maps(2500)
    rois = _precompute(data, inputs.scratch / "read-rois", ONE_LEVEL | {"rpn.source": str(maps)})
    yield Row("reader, sparse RoI targets", _epoch(rois, Record.roi_sample))
    for out, table in (classic, "anchor_targets"), (rois, "proposals"):
        rows = len(rpnprep.open(out))
        (seconds,) = race([lambda path=out / table: pd.read_parquet(path)], rounds=3)
        size = sum(file.stat().st_size for file in (out / table).iterdir()) / rows / 1000
        yield Row(f"pd.read_parquet, {table}: {rows:,} rows of {size:.2f} KB", seconds)


def _precompute(data: Path, out: Path, settings: dict[str, Any]) -> Path:
    where = {"data.root": str(data), "output.dir": str(out), "run.workers": 0, "run.device": "cpu"}
    run_plan(make_plan(make_job({"rpn.source": "none"} | settings | where)))
    return out


def _epoch(out: Path, read: Callable[[Record, int], object]) -> float:
    """Seconds a record, opening included, so that every round starts with empty caches."""
    order = np.random.default_rng(0).permutation(len(rpnprep.open(out))).tolist()

    def epoch() -> None:
        reader = rpnprep.open(out)
        for position in order:
            read(reader[position], 3)

    return race([epoch], len(order), rounds=1)[0]
