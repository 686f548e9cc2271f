"""Reading a file: only a regular one, and only up to a limit."""

import os
import stat
from pathlib import Path

from rpnprep.errors import Rejection, UsageError


def open_regular(path: str | Path) -> tuple[int, int]:
    """A descriptor and the size of the file. A pipe or a device is refused instead of waited for."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(0, "not a regular file", str(path))
    return descriptor, status.st_size


def read_bytes(path: str | Path, limit: int) -> bytes:
    """The whole file. Raises OSError, or Rejection if it is larger than `limit`."""
    descriptor, size = open_regular(path)
    try:
        if size > limit:
            raise Rejection("too_large", f"the file has {size:,} bytes, and the limit is {limit:,}")
        content = os.read(descriptor, size)
        while len(content) < size and (rest := os.read(descriptor, size - len(content))):
            content += rest
        return content
    finally:
        os.close(descriptor)


def text_lines(content: bytes) -> list[str]:
    """Every line, stripped."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Rejection("malformed", f"not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise Rejection("malformed", "not UTF-8 text: it holds NUL bytes")
    return list(map(str.strip, text.splitlines()))


def read_lines(path: Path, limit: int) -> list[str]:
    """Every line, stripped, of a file without which the job cannot start."""
    try:
        return text_lines(read_bytes(path, limit))
    except Rejection as error:
        raise UsageError(f"{path}: {error}") from None
