"""Run jobs, and read their output as a user would."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from rpnprep.api.request import JobRequest
from rpnprep.api.running import run_job
from rpnprep.config import make_job
from rpnprep.config.job import given_settings
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.tables import TABLES

KEY = ["image_id", "flipped", "short_side"]
COMMAND = [sys.executable, "-m", "rpnprep"]


def run(data, out, settings=None, **options):
    """In-process, on the CPU and with no RPN, unless `settings` differ. Every setting counts as named."""
    usual = {"run.workers": 0, "run.device": "cpu", "rpn.source": "none"}
    job = make_job(usual | {"data.root": data and str(data), "output.dir": str(out)} | (settings or {}))
    result = run_job(JobRequest(job.data.format, job.dotted()), **options)
    assert result.failed == []
    return result


def manifest(result):
    return Manifest.require(Location(result.output))


def command(*arguments, **options):
    """The real command, in a new process."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def table(out, name):
    frame = pd.read_parquet(f"{out}/{name}")
    return frame.sort_values(list(frame.columns) if name == "problems" else KEY, ignore_index=True)


def tables(out, without=()):
    """Everything that an output holds, in a form that compares with ==."""

    def plain(cell):
        if isinstance(cell, np.ndarray):
            return cell.tolist() if cell.dtype == object else cell.tobytes()
        return str(cell)

    frames = {name: table(out, name) for name in TABLES if (Path(out) / name).exists()}
    return {
        name: [list(map(plain, row)) for row in frame.drop(columns=list(without), errors="ignore").values]
        for name, frame in frames.items()
    }


def results(out):
    """`tables`, less the digests of what the proposals were made from."""
    return tables(out, without=("input_digest", "settings_digest"))


def stamps(out):
    """What changes when a file is written again."""
    files = Path(out).glob("*/*.parquet")
    return {str(path.relative_to(out)): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def rewritten(out, before):
    return sorted(name for name, stamp in stamps(out).items() if before.get(name) != stamp)


def stacked(row, *names):
    return np.stack([getattr(row, name) for name in names], axis=1)


def load_job(name, overrides=None):
    return make_job(given_settings(name, overrides))
