"""One run at a time on an output. A dead run's lock blocks no one."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from rpnprep.errors import OutputError, UsageError
from rpnprep.store.location import PRIVATE, Location

LOCK = f"{PRIVATE}/lock"
BEAT_SECONDS = 1.0
SILENT_BEATS = 6  # a lease that misses this many is a dead run's


def locked(location: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the output. Gives a function that raises if the hold has been lost."""
    return _file_lock(location) if location.is_local else _lease(location)


def busy(location: Location) -> UsageError:
    return UsageError(f"another run is writing to {location.label}; wait for it, or choose another --out")


@contextmanager
def _file_lock(location: Location) -> Iterator[Callable[[], None]]:
    """The system releases this when the process ends, however it ends."""
    location.make_folder(PRIVATE)
    try:
        held = FileLock(location.path(LOCK), blocking=False).acquire()
    except Timeout:
        raise busy(location) from None
    except OSError as error:
        raise OutputError(f"cannot lock {location.label}: {error.strerror}") from None
    with held:
        yield lambda: None


@contextmanager
def _lease(location: Location) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so the holder keeps rewriting a file. No two clocks are compared."""
    seen = location.read(LOCK)
    for _ in range(SILENT_BEATS if seen else 0):
        time.sleep(BEAT_SECONDS)
        if location.read(LOCK) != seen:
            raise busy(location)

    token, done = uuid.uuid4().hex.encode(), threading.Event()

    def is_ours() -> bool:
        return (location.read(LOCK) or b"").startswith(token)

    def check() -> None:
        if not is_ours():
            raise busy(location)

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OutputError):  # try again at the next beat
                if is_ours():
                    location.write(LOCK, token + uuid.uuid4().hex.encode())

    location.write(LOCK, token)
    time.sleep(BEAT_SECONDS / 2)  # of two runs that start together, the later write stands
    check()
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
