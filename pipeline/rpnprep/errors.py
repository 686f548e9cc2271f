"""The failures that are explained to the user instead of shown as a traceback."""

import errno
import re

# What the system says of a file that is itself at fault. Libraries raise OSError with no number for that.
_FILE_FAULTS = {None, 0, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
_FILE_FAULTS |= {errno.EACCES, errno.EPERM, errno.ENXIO, errno.EINVAL}
# How Pillow's decoders and Arrow's object stores report the machine's troubles.
_MACHINE_WORDS = re.compile(r"(?i)out of memory|decoder error -9|AWS Error|google::cloud")


class RpnprepError(Exception):
    """Work could not be finished. The command ends with `status`."""

    status = 1


class UsageError(RpnprepError, ValueError):
    """The call is wrong, and nothing was written."""

    status = 2


class OutputError(RpnprepError):
    """An output cannot be read or written."""


class Rejection(RpnprepError):
    """One input is unusable. It becomes a row of `problems`, and the other inputs go on."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def is_machine_fault(error: BaseException) -> bool:
    """Whether memory, a disk or the network failed, so that the same input may succeed another time."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno not in _FILE_FAULTS):
        return True
    return bool(_MACHINE_WORDS.search(getattr(error, "strerror", None) or str(error)))


def blame_input(error: Exception, what: str) -> None:
    """Call this before a failed read becomes a Rejection. It raises if the fault is the machine's."""
    if isinstance(error, MemoryError):
        raise error
    if is_machine_fault(error):
        raise RpnprepError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error
