"""The reader on one core: shuffled, with a fresh sample, from a newly opened output."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

import rpnprep
from benchmarks import peers
from benchmarks.inputs import FPN, ONE_LEVEL, Inputs
from benchmarks.timing import Row, race
from rpnprep.reader import Record


def run(inputs: Inputs) -> Iterator[Row]:
    classic = _precompute(inputs.voc, inputs.scratch / "read-classic", {})
    yield Row("reader, sparse anchor targets", _epoch(classic, Record.anchor_sample))
    yield Row("reader, dense anchor targets", _epoch(classic, Record.anchor_targets))

    pyramid = _precompute(inputs.voc, inputs.scratch / "read-fpn", FPN)
    reader = rpnprep.open(pyramid)
    peer = peers.Torchvision(reader.rules)
    images = [(torch.tensor(reader[n].anchors()), torch.tensor(reader[n].gt_boxes)) for n in range(32)]
    for n, image in enumerate(images):
        np.testing.assert_array_equal(reader[n].anchor_labels(), peer.anchor_targets(*image)[0])
    for name, read in ("sparse", Record.anchor_sample), ("dense", Record.anchor_targets):
        (theirs,) = race(
            [lambda d=name == "dense": [peer.anchor_targets(*each, d) for each in images]], len(images)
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
    rpnprep.run(
        "voc", data=data, out=out, workers=0, device="cpu", settings={"rpn.source": "none"} | settings
    )
    return out


def _epoch(out: Path, read: Callable[[Record, int], object]) -> float:
    """Seconds a record, opening included, so that every round starts with empty caches."""
    order = np.random.default_rng(0).permutation(len(rpnprep.open(out))).tolist()

    def epoch() -> None:
        with TemporaryDirectory(dir=out.parent) as cache, mock.patch.dict(os.environ, RPNPREP_CACHE=cache):
            reader = rpnprep.open(out)
            for position in order:
                read(reader[position], 3)

    read(rpnprep.open(out)[0], 3)  # the kernels stay in the usual cache
    return race([epoch], len(order), rounds=1)[0]
