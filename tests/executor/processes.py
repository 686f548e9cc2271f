"""Watch and isolate the processes that tests start. Linux only."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest


def wait_until(condition, seconds=120):
    """The limit only stops a hung test."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def descendants(pid):
    found = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, file.read_text().split()):
            found += [child, *descendants(child)]
    return found


def isolated(command, optional=False):
    """`command` in a network namespace that has only loopback. All that it started ends with it."""
    wrapper = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    wrapper += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if shutil.which("unshare") and subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0:
        return [*wrapper, *map(str, command)]
    return command if optional else pytest.skip("network namespaces are not available")
