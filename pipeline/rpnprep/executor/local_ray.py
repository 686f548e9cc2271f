"""Start a Ray that stays on this machine and contacts nothing."""

import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

from rpnprep.errors import RpnprepError

MAX_FOLDER_BYTES = 39  # a socket's path may have 103 on some systems, and Ray adds up to 64

log = logging.getLogger(__name__)


def start_local_ray(cpus: int, gpus: int, folder: str | None = None, **options: Any) -> None:
    """Use this, never a bare `ray.init()`. `folder` is for Ray's sockets and logs.

    Ray's head starts an API server even without the dashboard, and even with usage statistics off that
    process asks the cloud metadata addresses and sends a report. Ray has no switch for it, so a private
    method is skipped. A Ray without that method is not started, and a test traces every connection.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this picks the loopback address
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # or the machine's other users could run code as this one
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray leaves one in the home folder
    imported_before = "ray" in sys.modules
    import ray
    from ray._private import node, ray_constants

    if not (hasattr(node.Node, "start_api_server") and hasattr(ray_constants, "ENABLE_RAY_CLUSTER")):
        raise RpnprepError(
            f"this rpnprep cannot keep Ray {ray.__version__} from contacting other machines; "
            "upgrade rpnprep, or pass --workers 0 or --address"
        )
    if imported_before:  # it read the environment then
        ray_constants.ENABLE_RAY_CLUSTER = False
        ray._raylet.Config.initialize("")
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            object_store_memory=256 << 20,  # tasks carry file names one way, and counts the other
            _temp_dir=folder,
            **options,
        )


@contextmanager
def ray_folder() -> Iterator[str]:
    """A new folder whose path is short enough for sockets. It is removed unless the log is verbose."""
    places = [os.environ.get("RAY_TMPDIR"), os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"]
    for place in map(os.path.abspath, filter(None, places)):
        if len(os.fsencode(f"{place}/ray-12345678")) <= MAX_FOLDER_BYTES:
            with suppress(OSError):
                folder = tempfile.mkdtemp(prefix="ray-", dir=place)
                break
    else:
        raise RpnprepError("Ray needs a folder with a short path that can be written; set RAY_TMPDIR to one")
    try:
        yield folder
    finally:
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Ray's logs are kept in %s", folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)
