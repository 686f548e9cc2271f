"""Finding and reading files with few system calls. Paths are strings with `/`, relative to a root."""

import heapq
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from rpnprep.errors import Rejection, UsageError

# Where one stem has several pictures, the earliest suffix here wins.
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".jfif", ".ppm", ".pgm")


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def children(folder: Path) -> dict[str, str]:
    """The visible names in `folder`, keyed by their lower case; none if it is not a folder."""
    try:
        return {name.lower(): name for name in sorted(os.listdir(folder)) if not name.startswith(".")}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def subfolders(folder: Path) -> dict[str, str]:
    """Those of `children` that are folders and can be read."""
    if not os.path.isdir(folder):
        return {}
    with os.scandir(folder) as items:
        names = [item.name for item in items if item.is_dir() and os.access(item, os.R_OK)]
    return {name.lower(): name for name in sorted(names) if not name.startswith((".", "__MACOSX"))}


def tails(written: str) -> list[str]:
    """`a/b/c`, `b/c`, `c`: what a path written on another machine may mean here. None leads upwards."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(max(0, len(parts) - 32), len(parts))]


def find_folder(root: Path, *candidates: str) -> str | None:
    """The first of `candidates` that is a folder under `root` in any letter case, as it is spelled there."""
    for candidate in candidates:
        found = ""
        for part in candidate.split("/"):
            if not os.path.isdir(root / found / part):
                part = subfolders(root / found).get(part.lower(), part)
            found = join(found, part)
        if os.path.isdir(root / found):
            return found
    return None


def files_by_stem(
    root: Path, folder: str, suffixes: Sequence[str], *, deep: bool = True, twins: set[str] | None = None
) -> dict[str, str]:
    """The files of `folder` with one of `suffixes`, as {path below `folder` less the suffix: suffix}.

    Hidden files are skipped, macOS's `._name` companions among them. `twins` collects the stems
    that several files share.
    """
    rank = {suffix: position for position, suffix in enumerate(suffixes)}
    spellings: dict[str, str] = {}  # so that all files share a few suffix strings
    found: dict[str, str] = {}
    top = Path(os.path.realpath(root / folder))
    visited = set(top.parents)  # links are followed, but never upwards and to no folder twice
    pending = [(False, "")]  # a heap, so that a folder's own name wins over a link's on every machine
    while pending:
        linked, prefix = heapq.heappop(pending)
        path = Path(os.path.realpath(top / prefix))
        if path in visited:
            continue
        visited.add(path)
        with os.scandir(path) as items:
            for item in items:
                name = item.name
                if name[0] == ".":
                    continue
                dot = name.rfind(".")
                suffix = name[dot:]
                if suffix.lower() in rank:
                    stem = prefix + name[:dot]
                    rival = found.get(stem)
                    if rival and twins is not None:
                        twins.add(stem)
                    if rival is None or (rank[suffix.lower()], suffix) < (rank[rival.lower()], rival):
                        found[stem] = spellings.setdefault(suffix, suffix)
                elif deep and name != "__MACOSX" and item.is_dir():
                    heapq.heappush(pending, (linked or item.is_symlink(), f"{prefix}{name}/"))
    return found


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
    """The lines that are not blank, of a file without which the job cannot start."""
    try:
        return list(filter(None, text_lines(read_bytes(path, limit))))
    except Rejection as error:
        raise UsageError(f"{path}: {error}") from None
