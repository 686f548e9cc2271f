"""Call a function in a child process, which leaves the caller's as it was.

A run imports the user's model, starts and stops Ray, and sets signal handlers, environment variables and the
allocator. In a notebook or a trainer, which may have a Ray of its own, much of that could not be undone.
"""

import logging
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from rpnprep.api.results import Listener
from rpnprep.errors import RpnprepError
from rpnprep.support.allocator import keep_freed_memory

STDERR = 2
# `python -c` puts the current folder first on the path, where a user's random.py would hide Python's.
START = "import sys; sys.path = list(filter(None, sys.path)); from {} import serve; serve({})"


def call_in_child(function: str, *arguments: Any, on_event: Listener | None = None) -> Any:
    """The result of `module:function`. Its errors, log records and events arrive in this process."""
    ours, theirs = Pipe()
    with ours:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-c", START.format(__name__, theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=STDERR,
                start_new_session=True,  # Ctrl-C reaches it only through us, and so only once
            )
        try:
            level = logging.getLogger("rpnprep").getEffectiveLevel()
            ours.send((function, arguments, on_event is not None, level))
            kind, value = _relay(ours, on_event)
        except (EOFError, ConnectionError):
            raise RpnprepError(f"the job's process ended unexpectedly, with status {child.wait()}") from None
        finally:
            ours.close()  # if the child is still at work, this stops it
            child.wait()
    if kind == "error":
        raise value
    return value


def _relay(connection: Connection, on_event: Listener | None) -> tuple[str, Any]:
    """Pass on the child's log records and events, and return its last message."""
    while True:
        kind, value = connection.recv()
        if kind == "log":
            logging.getLogger(value.name).handle(value)
        elif kind == "event" and on_event:
            on_event(value)
        else:
            return kind, value


class _Parent(QueueHandler):
    """The child's end of the connection. Any thread may send."""

    def __init__(self, connection: Connection) -> None:
        logging.Handler.__init__(self)
        self._connection = connection
        self._turn = threading.Lock()

    def enqueue(self, record: logging.LogRecord) -> None:
        self.send("log", record)

    def send(self, kind: str, value: Any) -> None:
        with self._turn, suppress(ConnectionError):
            self._connection.send((kind, value))

    def interrupt_when_gone(self) -> None:
        """The parent sends nothing more, so this returns when it is interrupted or killed."""
        self._connection.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)  # or Ray's processes would keep the connection open
    connection = Connection(descriptor)
    function, arguments, has_listener, level = connection.recv()
    parent = _Parent(connection)
    logger = logging.getLogger("rpnprep")
    logger.addHandler(parent)
    logger.setLevel(level)
    logger.propagate = False
    keep_freed_memory()

    keywords = {"on_event": lambda event: parent.send("event", event)} if has_listener else {}
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=parent.interrupt_when_gone, daemon=True).start()
        answer = "result", pkgutil.resolve_name(function)(*arguments, **keywords)
    except RpnprepError as error:
        logger.debug("the call failed", exc_info=True)
        answer = "error", error
    except KeyboardInterrupt:
        answer = "error", RpnprepError("the job's process was stopped; finished shards are kept")
    except Exception:  # it may be of a type that the parent cannot import
        answer = "error", RuntimeError(f"the job's process failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    parent.send(*answer)
