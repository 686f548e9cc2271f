"""One run at a time on an output. A dead run's lock blocks no one."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import Timeout

from rpnprep.errors import OutputError, UsageError
from rpnprep.store.location import PRIVATE, Location
from rpnprep.support.file_locks import file_lock, has_file_locks

LOCK = f"{PRIVATE}/lock"
BEAT_SECONDS = 1.0
SILENT_BEATS = 6  # a lease that misses this many is a dead run's


@contextmanager
def locked(location: Location) -> Iterator[Callable[[], None]]:
    """Hold the output. Gives a function that raises if the hold has been lost."""
    with ExitStack() as stack:
        with location.explained("lock", LOCK):
            if location.is_local:
                location.make_folder(PRIVATE)
            hold = _file_lock if location.is_local and has_file_locks(location.path(PRIVATE)) else _lease
            check = stack.enter_context(hold(location))
        yield check


def busy(location: Location) -> UsageError:
    return UsageError(f"another run is writing to {location.label}; wait for it, or choose another --out")


def _lost(location: Location) -> OutputError:
    return OutputError(f"this run no longer holds {location.label}: another run took it, or it was removed")


@contextmanager
def _file_lock(location: Location) -> Iterator[Callable[[], None]]:
    """The system releases this when the process ends, however it ends."""
    path = location.path(LOCK)
    try:
        held = file_lock(path, blocking=False).acquire()
    except Timeout:
        raise busy(location) from None
    own = os.stat(path)

    def check() -> None:
        """If the output was deleted, another run may hold a new lock of the same name."""
        if not (os.path.exists(path) and os.path.samestat(own, os.stat(path))):
            raise _lost(location)

    with held:
        yield check


@contextmanager
def _lease(location: Location) -> Iterator[Callable[[], None]]:
    """Where there are no locks, the holder keeps rewriting a file. No two clocks are compared."""
    seen = location.read(LOCK)
    for _ in range(SILENT_BEATS if seen else 0):
        time.sleep(BEAT_SECONDS)
        if location.read(LOCK) != seen:
            raise busy(location)

    token = uuid.uuid4().hex.encode()
    done = threading.Event()

    def is_ours() -> bool:
        return (location.read(LOCK) or b"").startswith(token)

    def check() -> None:
        if not is_ours():
            raise _lost(location)

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OutputError):  # try again at the next beat
                if is_ours():
                    location.overwrite(LOCK, token + uuid.uuid4().hex.encode())

    location.overwrite(LOCK, token)
    time.sleep(BEAT_SECONDS / 2)  # of two runs that start together, the later write stands
    if not is_ours():
        raise busy(location)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        done.set()
        heart.join()
        with suppress(OutputError):
            if is_ours():
                location.remove(LOCK)
