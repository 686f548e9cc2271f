"""Remember what was worked out from files while their size, times and inode hold, as git's index does."""

import json
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import xxhash

from rpnprep.version import __version__

Value = TypeVar("Value")

# A second edit within one tick of the file system's clock would leave a file's times as they were. Where
# times have no fraction, a tick may be two seconds.
TICK_NS, COARSE_TICK_NS = 20_000_000, 2_000_000_000
_WHO = f"{__version__} {os.getuid() if hasattr(os, 'getuid') else ''}"  # either may read a file differently


def signature(paths: Iterable[str], facts: bytes = b"") -> str | None:
    """Of the files' status and of `facts`; None if a file is too fresh. Take it before reading them."""
    now = time.time_ns()
    seen = [_WHO]
    for path in paths:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            seen.append(path)
            continue
        except OSError:
            return None
        changed = status.st_ctime_ns  # unlike mtime, no program can set it
        if now - changed < (TICK_NS if changed % 1_000_000_000 else COARSE_TICK_NS):
            return None
        seen.append(f"{path} {status.st_size} {status.st_mtime_ns} {changed} {status.st_ino}")
    return xxhash.xxh3_64_hexdigest("\0".join(seen).encode(errors="surrogatepass") + facts)


class Memo:
    """Named values, each with the signature of what it came from. A lost or damaged memo only costs time."""

    def __init__(self, content: bytes | None = None) -> None:
        checksum, _, text = (content or b"").partition(b"\n")
        self._slots: dict[str, list[Any]] = json.loads(text) if checksum == _checksum(text) else {}
        self.changed = False

    def get(self, name: str, signed: str | None, compute: Callable[[], Value]) -> Value:
        known = self._slots.get(name)
        if known and known[0] == signed:
            return known[1]
        value = compute()
        self.put(name, signed, value)
        return value

    def put(self, name: str, signed: str | None, value: Any) -> None:
        """`value` is anything that JSON gives back as it was."""
        if signed and self._slots.get(name) != [signed, value]:
            self._slots[name] = [signed, value]
            self.changed = True

    def encode(self) -> bytes:
        text = json.dumps(self._slots).encode()
        return _checksum(text) + b"\n" + text


def _checksum(text: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(text).encode()
