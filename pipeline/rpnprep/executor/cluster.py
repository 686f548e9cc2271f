"""Connect to Ray, ours or the user's, and find out what it has."""

import inspect
import json
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rpnprep.errors import RpnprepError, UsageError
from rpnprep.executor.local_ray import ray_folder, start_local_ray
from rpnprep.executor.placement import MOST_PER_GPU, Placement, Resources

CLIENT_TRIES = 3  # for ray://, where the head starts a server for each client, and now and then fails to
MOST_ASKED = 1024  # workers that a run asks an autoscaler for, unless --workers says more

log = logging.getLogger(__name__)


@contextmanager
def local_cluster(placement: Placement) -> Iterator[None]:
    def start() -> None:
        try:
            start_local_ray(placement.cores, placement.gpus, folder, **_logging_options())
        except OSError as error:
            raise RpnprepError(f"Ray cannot start in {folder}: {error}; RAY_TMPDIR moves it") from error

    with ray_folder() as folder, _connected(start):
        yield


@contextmanager
def existing_cluster(address: str) -> Iterator[None]:
    import ray

    def join() -> None:
        for tries_left in reversed(range(CLIENT_TRIES)):
            try:
                ray.init(address=address, **_logging_options())
                return
            except Exception as error:  # Ray, its client and gRPC each have their own types
                if not (tries_left and "Initialization failure from server" in str(error)):
                    place = address.partition("?")[0]  # a query may hold a token
                    raise UsageError(f"cannot join the Ray cluster at {place}: {error}") from error
                ray.shutdown()

    with _connected(join):
        yield


def resources(shards: int) -> Resources:
    """What there is now, or for a cluster that may grow, what `shards` could keep busy."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU"))
    per_gpu = min((int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")), default=0)
    if _may_grow():
        cpus = max(cpus, min(shards, MOST_ASKED))
        gpus = max(gpus, -(-cpus // (per_gpu or MOST_PER_GPU)))
    return Resources(cpus, gpus, per_gpu)


def has_free_gpu() -> bool:
    import ray

    return ray.available_resources().get("GPU", 0) > 0


def _may_grow() -> bool:
    """False only where it is certain: the monitor of a cluster without an autoscaler names no node types."""
    try:
        from ray.experimental.internal_kv import _internal_kv_get

        report = json.loads(_internal_kv_get(b"__autoscaling_status"))["autoscaler_report"]
        types = report["node_type_mapping"]
        return not types or any(name != f"node_{node}" for node, name in types.items())
    except Exception:  # the newer autoscaler keeps no such report, and Ray promises nothing about it
        log.debug("the cluster may have an autoscaler", exc_info=True)
        return True


def _logging_options() -> dict[str, Any]:
    verbose = log.isEnabledFor(logging.DEBUG)
    return {"logging_level": logging.INFO if verbose else logging.ERROR, "log_to_driver": verbose}


@contextmanager
def _connected(connect: Callable[[], None]) -> Iterator[None]:
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # the newer default; older Rays warn
    try:
        with _keeping_sigterm():
            connect()
        yield
    finally:
        import ray

        can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
        ray.shutdown(**({"wait_for_processes": True} if can_wait else {}))


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` puts in a handler of its own, which exits with the signal's number."""
    handler = signal.getsignal(signal.SIGTERM)
    received = False
    try:
        yield
    except SystemExit as ended:
        received = ended.code == signal.SIGTERM
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        if received:
            signal.raise_signal(signal.SIGTERM)
