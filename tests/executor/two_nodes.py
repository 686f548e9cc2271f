"""Run a job on a cluster of two Ray nodes, and kill one of them mid-run: two_nodes OUT JOB...

`ray start` contacts cloud metadata addresses, so this runs only where there is nothing but loopback.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.executor.processes import descendants, wait_until
from tests.running import COMMAND

assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))] == ["lo"]
out, *job = sys.argv[1:]
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": "for this test"}
start = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
start += ["--object-store-memory=100000000"]

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    subprocess.run(
        [*start, "--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={scratch}"], check=True
    )
    node = subprocess.Popen(
        [*start, "--address=127.0.0.1:6390", "--block"], stdout=subprocess.PIPE, text=True
    )
    next(line for line in node.stdout if "Ray runtime started" in line)

    driver = subprocess.Popen(
        [*COMMAND, "run", *job, "--address", "127.0.0.1:6390"], stdout=subprocess.PIPE, text=True
    )
    wait_until(lambda: len(list(Path(out).glob("roi_targets/*"))) >= 3)
    wait_until(
        lambda: any(b"run_task" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(node.pid))
    )
    for pid in [node.pid, *descendants(node.pid)]:
        os.kill(pid, signal.SIGKILL)
    assert driver.poll() is None, "the run ended before the node was lost"
    assert "on Ray, 2 workers" in driver.communicate()[0]
    sys.exit(driver.returncode)
