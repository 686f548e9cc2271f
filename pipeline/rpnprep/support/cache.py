"""Where compiled kernels, the sample, downloaded weights and the reader's copies of rows are kept."""

import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_dir

# Memory, and network file systems, which are slow and whose quotas do not show as free space.
_NOT_LOCAL_DISKS = re.compile(
    r"tmpfs|ramfs|nfs.*|cifs|smb.*|9p|afs|ceph|lustre|gpfs|beegfs|panfs|wekafs|fuse\..*"
)
_MOUNTS = Path("/proc/self/mounts")
_SINGLE_USE = "rpnprep-once-"  # starts the name of a cache that no later process finds, to use or to prune


def cache_dir() -> Path:
    """`RPNPREP_CACHE`, else the user's cache folder. Everything in it can be made again."""
    if chosen := os.environ.get("RPNPREP_CACHE"):
        return Path(chosen)
    usual = Path(user_cache_dir("rpnprep"))
    return usual if os.path.isdir(usual) or _is_writable(usual) else temporary_cache()


def local_cache_dir() -> Path | None:
    """For gigabytes: `RPNPREP_CACHE`, else the usual or the temporary cache, whichever is on a local disk."""
    if os.environ.get("RPNPREP_CACHE"):
        return cache_dir()
    with suppress(OSError):
        for find in cache_dir, temporary_cache:
            folder = find()
            is_local = not _NOT_LOCAL_DISKS.fullmatch(_file_system(folder))
            if is_local and _is_writable(folder) and not folder.name.startswith(_SINGLE_USE):
                return folder
    return None


def _file_system(folder: Path) -> str:
    """Its type, where the system says."""
    try:
        mounts = dict(line.split()[1:3] for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines())
    except OSError:
        return ""
    folder = folder.resolve()
    return next((mounts[str(each)] for each in (folder, *folder.parents) if str(each) in mounts), "")


def shelter_library_caches() -> None:
    """Where the home folder cannot be written, move the caches that libraries would make in it."""
    downloads = {"HF_HOME": "huggingface", "TORCH_HOME": "torch"}  # one that exists may hold what is needed
    usual = {key: Path(user_cache_dir(name)) for key, name in downloads.items()}
    usual = {key: folder for key, folder in usual.items() if not os.path.isdir(folder)}
    for key, folder in (usual | {"CUPY_CACHE_DIR": Path(os.path.expanduser("~/.cupy"))}).items():
        if key not in os.environ and not _is_writable(folder):
            os.environ[key] = str(temporary_cache() / folder.name)


def _is_writable(folder: Path) -> bool:
    """Whether it could be written to, or made."""
    folder = folder.absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


@cache
def temporary_cache() -> Path:
    """For where the cache cannot serve. Compiled code is loaded from it, so no one else may write to it."""
    folder = Path(tempfile.gettempdir(), f"rpnprep-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    return Path(tempfile.mkdtemp(prefix=_SINGLE_USE))
