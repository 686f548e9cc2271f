"""Give a command, and all the processes that it starts, stand-in GPUs in any condition."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np

from tests.running import command, table, tables

CHECKOUT = Path(__file__).parents[2]


def with_cards(folder, conditions):
    """An environment. See tests/host_cuda/site/cupy.py."""
    (folder / "uses").mkdir(exist_ok=True)
    paths = [CHECKOUT / "tests/host_cuda/site", CHECKOUT, os.environ.get("PYTHONPATH", "")]
    inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
        "HOST_CUDA_CARDS": conditions,
        "HOST_CUDA_USES": str(folder / "uses"),
    }


def processes_by_card(folder):
    return Counter(int(file.name.partition("-")[0]) for file in (folder / "uses").iterdir())


def shards_by_kernels(done):
    """From the summary of a run with --json."""
    assert done.returncode == 0, done
    return {each["kernels"]: each["shards"] for each in json.loads(done.stdout)["ran"]["devices"]}


def notes(done):
    return [line for line in done.stderr.splitlines() if line.startswith("note: ")]


def assert_builtin_agrees(folder, *arguments, env=None):
    """The default RPN through Ray's GPU workers. It rounds otherwise there, which moves a few proposals."""
    for device in "cpu", "auto":
        where = "--out", folder / device, "--device", device
        done = command("run", "voc", *arguments, *where, "--workers", 2, env=env)
        assert done.returncode == 0, done
    assert ("RPN on cuda" in done.stdout, "on cpu" in done.stdout) == (True, False), done
    assert tables(folder / "auto")["anchor_targets"] == tables(folder / "cpu")["anchor_targets"]
    rows = (table(folder / device, "proposals").itertuples() for device in ("auto", "cpu"))
    for ours, theirs in zip(*rows, strict=True):
        found, expected = (np.stack([row.x1, row.y1, row.x2, row.y2], 1) for row in (ours, theirs))
        distances = abs(found[:, None] - expected).max(axis=2)
        assert min((distances.min(axis=axis) < 1e-2).mean() for axis in (0, 1)) >= 0.99
