"""python -m benchmarks.one_epoch OUTPUT METHOD EPOCH: read as a trainer's new worker process would."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

import rpnprep


def _epoch(out: str, method: str, epoch: int) -> dict[str, float]:
    """CPU seconds a record, seconds in all, and the process's peak MB."""
    records = rpnprep.open(out).for_epoch(epoch)
    order = np.random.default_rng(epoch).permutation(len(records))
    getattr(records[0], method)()  # loads the kernels
    started, cpu = time.perf_counter(), time.process_time()
    for position in order:
        getattr(records[position], method)()
    cpu, seconds = time.process_time() - cpu, time.perf_counter() - started
    return {"cpu": cpu / len(order), "seconds": seconds, "peak": peak_mb("self")}


def peak_mb(process: int | str) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


if __name__ == "__main__":
    print(json.dumps(_epoch(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
