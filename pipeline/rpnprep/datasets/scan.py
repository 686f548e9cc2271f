"""Passes over many of a data set's files, for what must be decided before any image is read.

Results are remembered in groups, so that a rerun reads nothing and an edit costs the reading of a few.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from rpnprep.datasets.image_files import files_signature, read_annotation
from rpnprep.datasets.types import Entry
from rpnprep.support.memo import Memo, signature

GROUPS = 16

Value = TypeVar("Value")  # anything that JSON gives back as it was
Contents = Iterator[tuple[str, bytes]]  # each file's path and content, which is empty if it cannot be read


def scan_files(
    memo: Memo, name: str, root: Path, files: Iterable[str], read: Callable[[Contents], Value]
) -> list[Value]:
    """`read` of each group of annotation `files`."""

    def read_group(group: list[str]) -> Value:
        return read((file, read_annotation(root, Entry("", file, None))[0]) for file in group)

    groups = defaultdict(list)
    for file in sorted(files):
        groups[_hash(file) % GROUPS].append(file)
    return [
        memo.get(f"{name} {key}", signature(f"{root}/{file}" for file in group), partial(read_group, group))
        for key, group in groups.items()
    ]


def scan_sample(
    memo: Memo,
    name: str,
    root: Path,
    entries: Sequence[Entry],
    most: int,
    read: Callable[[list[Entry]], Value],
) -> list[Value]:
    """`read` of each group of up to about `most` images. An edit seldom changes which they are."""
    one_in = 1 << (max(len(entries) - 1, 0) // most).bit_length()
    groups = defaultdict(list)
    for entry in entries:
        rest, key = divmod(_hash(entry.image_id), GROUPS)
        if rest % one_in == 0:
            groups[key].append(entry)
    return [
        memo.get(f"{name} {key}", files_signature(root, group), partial(read, group))
        for key, group in groups.items()
    ]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
