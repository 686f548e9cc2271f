"""How many cores this process may use, which can be fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Within the affinity that `taskset` or a scheduler set, and a container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


def usable_threads() -> int:
    """`OMP_NUM_THREADS`, which in a worker is the cores that it was granted; else every usable core."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return (int(given) if given.isdecimal() else 0) or usable_cores()


def _quotas() -> Iterator[float]:
    """In cores: those of this process's control group and of the groups above it."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # v1, v2
            group = Path(path.lstrip("/"))
            for folder in group, *group.parents:
                with suppress(OSError, ValueError):  # no such file, or the quota "max"
                    texts = [(CGROUPS / controllers / folder / name).read_text() for name in names]
                    quota, period = map(int, " ".join(texts).split())
                    if quota > 0:
                        yield quota / period
