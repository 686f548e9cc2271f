"""What a Python model was seen to load, kept as digests so that a later run need not load it to know it."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from rpnprep.rpn.models.model import files_digest
from rpnprep.rpn.models.watching import FILE, FOLDER, VARIABLE
from rpnprep.support.memo import Memo, signature

Dependencies = dict[str, str]  # a digest for each name that `Watch` found; empty for what does not exist


def look_up(names: Iterable[str], memo: Memo) -> Dependencies:
    return {name: _digest(name, memo) for name in names}


def identifying(dependencies: Mapping[str, str], folder: str) -> list[tuple[str, str]]:
    """What tells one model from another wherever its `folder` lies: file contents, and variables.

    A folder's listing, or a file that was looked for in vain, only says when to watch the model again.
    """
    found = []
    for name, digest in dependencies.items():
        if digest and name.startswith(FILE):
            inside = name.removeprefix(f"{FILE}{folder}/")
            found.append((os.path.basename(name) if inside == name else inside, digest))
        elif digest and name.startswith(VARIABLE):
            found.append((name, digest))
    return sorted(found)


def first_changed(dependencies: Mapping[str, str]) -> str | None:
    """For a worker. A node may keep the model's files elsewhere, so only those that it has are compared."""
    for name, digest in dependencies.items():
        is_here = name.startswith(VARIABLE) or (digest and os.path.isfile(name.removeprefix(FILE)))
        if is_here and _digest(name, Memo()) != digest:
            return name
    return None


def _digest(name: str, memo: Memo) -> str:
    kind, _, subject = name.partition(":")
    if name.startswith(FILE) and os.path.isfile(subject) and os.access(subject, os.R_OK):
        return memo.get(name, signature([subject]), lambda: files_digest(subject))
    text = os.environ.get(subject) if f"{kind}:" == VARIABLE else None
    if name.startswith(FOLDER):
        with suppress(OSError):
            text = "/".join(sorted(os.listdir(subject)))
    return "" if text is None else hashlib.sha256(os.fsencode(text)).hexdigest()  # a variable may be a secret
