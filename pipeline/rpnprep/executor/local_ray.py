"""Start a Ray that stays on this machine and contacts nothing."""

import os
import secrets
import sys
from typing import Any
from unittest import mock


def start_local_ray(cpus: int, gpus: int, **options: Any) -> None:
    """Use this, never a bare `ray.init()`.

    Ray's head starts an API server even without the dashboard, and even with usage statistics off that
    process asks the cloud metadata addresses and sends a report. Ray has no switch for it, so a private
    method is skipped; the package bounds Ray's version, and a test traces every connection.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this picks the loopback address
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray leaves one in the home folder
    imported_before = "ray" in sys.modules
    import ray
    from ray._private import node, ray_constants

    if imported_before:
        ray_constants.ENABLE_RAY_CLUSTER = False  # read from the environment at import
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            object_store_memory=256 << 20,  # tasks carry file names one way, and counts the other
            **options,
        )
