"""The folder that holds copies of rows: where it is, and how much of the disk it may take."""

import logging
import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rpnprep.errors import UsageError
from rpnprep.reader.row_copy import NAME
from rpnprep.support.atomic import SCRATCH_PREFIX, replacing
from rpnprep.support.cache import local_cache_dir

MOST_GB = 32  # unless RPNPREP_READER_GB says otherwise; and never more than half of the free space
IN_USE_SECONDS = 3600  # a copy that was read this lately is not removed, or readers would take turns to copy
STALE_SECONDS = 14 * 86400  # one that has not been read for this long goes, even if there is room
SURVEY_BYTES = 64 << 20  # a process writes this much before it looks again at what others have written
RETRY_SECONDS = 60
log = logging.getLogger(__name__)


class CopySpace:
    """Shared by all processes, without a lock: copies appear whole, and any may be removed at any time."""

    def __init__(self) -> None:
        self._most = _most_bytes()
        root = local_cache_dir() if self._most else None
        self.folder = os.path.abspath(root / "rows") if root else None
        self._allowance = 0.0
        self._refused_at = -math.inf

    def has_room(self) -> bool:
        if self._allowance <= 0 and self._most and time.monotonic() > self._refused_at + RETRY_SECONDS:
            try:
                self._allowance = min(self._make_room(), SURVEY_BYTES)
            except OSError as error:
                self._refuse(error)
        return self._allowance > 0

    def add(self, name: str, write: Callable[[Path], int]) -> None:
        """`write` makes the file and gives its size. A disk that fails only makes reading slower."""
        try:
            with replacing(Path(f"{self.folder}/{name}")) as unfinished:
                self._allowance -= write(unfinished)
        except OSError as error:
            self._refuse(error)

    def _refuse(self, cause: OSError) -> None:
        if self._refused_at == -math.inf:
            log.warning(
                "shuffled reading will be slower, as decoded rows cannot be kept on disk: %s. RPNPREP_CACHE "
                "chooses the folder, and RPNPREP_READER_GB the most that it holds",
                cause,
            )
        self._allowance = 0
        self._refused_at = time.monotonic()

    def _make_room(self) -> float:
        """Remove what has gone unread, oldest first, and give the bytes to spare. Raises OSError if none."""
        if self.folder is None:
            raise OSError("neither the cache nor the temporary folder is on a local disk")
        os.makedirs(self.folder, exist_ok=True)
        found = []
        for entry in os.scandir(self.folder):
            unfinished = entry.name.startswith(SCRATCH_PREFIX)
            if unfinished or NAME.fullmatch(entry.name):  # RPNPREP_CACHE may be a folder with other things
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    found.append((time.time() - status.st_mtime, status.st_size, unfinished, entry.path))
        used = sum(size for _, size, _, _ in found)
        spare = min(self._most, (shutil.disk_usage(self.folder).free + used) / 2) - used
        for age, size, unfinished, path in sorted(found, reverse=True):
            if age > (IN_USE_SECONDS if unfinished or spare < SURVEY_BYTES else STALE_SECONDS):
                with suppress(OSError):
                    shutil.rmtree(path) if unfinished else os.unlink(path)
                    spare += size
        if spare <= 0:
            raise OSError(f"{self.folder} has its share of the disk")
        return spare


def _most_bytes() -> float:
    given = os.environ.get("RPNPREP_READER_GB") or MOST_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise UsageError(f"RPNPREP_READER_GB must be a number of gigabytes, or 0 for none, not {given!r}")
