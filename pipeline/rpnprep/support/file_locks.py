"""The system's file locks, which end with their process, and which some file systems do not have."""

import errno
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock

UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP  # as on Lustre, and NFS without its lock service


def file_lock(path: str | Path, blocking: bool = True) -> BaseFileLock:
    """Never a marker file instead, since a killed holder would leave that behind for others to wait on."""
    return FileLock(path, blocking=blocking, fallback_to_soft=False)


def has_file_locks(folder: str | Path) -> bool:
    """Raises OSError if `folder` cannot be written."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as probe, file_lock(probe.name):
            return True
    except OSError as error:
        if error.errno in UNSUPPORTED:
            return False
        raise
