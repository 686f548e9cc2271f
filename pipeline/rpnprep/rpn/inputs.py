"""Read what a source works from, and fingerprint it on the way: files, or parts of one file of boxes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

import xxhash

from rpnprep.config import Job
from rpnprep.datasets.filesystem import read_bytes
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection, blame_input
from rpnprep.rpn.box_files.source import BoxFile
from rpnprep.rpn.source import Source
from rpnprep.support.limits import MAX_RPN_INPUT_BYTES
from rpnprep.support.memo import Memo, signature


class InputStore(Protocol):
    """Holds what `Source.input_file` names."""

    def has(self, file: str | None) -> bool: ...

    @property
    def why_absent(self) -> str:
        """Of variants that once had an input, and no longer do."""

    def read(self, file: str | None) -> tuple[bytes, str]:
        """The content and its digest. Raises Rejection."""

    def digest(self, file: str | None) -> str:
        """Or why it has none."""


class RpnInputs:
    """One shard's maps, pictures or boxes."""

    def __init__(self, source: Source, entries: Iterable[Entry], memo: Memo) -> None:
        self.source = source
        self._entries = {entry.image_id: entry for entry in entries}
        self._store: InputStore = source if isinstance(source, BoxFile) else _Files(source, memo)
        self.read = self._store.read
        self.why_absent = self._store.why_absent

    def file(self, image_id: str, flipped: bool, short_side: int) -> str | None:
        return self.source.input_file(self._entries[image_id], flipped, short_side)

    def exists(self, key: tuple[str, bool, int]) -> bool:
        return self._store.has(self.file(*key))

    def variant_digest(self, key: tuple[str, bool, int]) -> str:
        return self._store.digest(self.file(*key))

    def digest(self, job: Job) -> str:
        """Of every variant's file."""
        keys = ((image_id, *variant) for image_id in self._entries for variant in job.image.variants)
        return xxhash.xxh3_128_hexdigest(repr(list(map(self.variant_digest, keys))).encode())


class _Files:
    """Pictures or maps, below the source's root."""

    def __init__(self, source: Source, memo: Memo) -> None:
        self._root = source.root
        self._what = "picture" if source.is_model else "map"
        self._memo = memo
        self._seen: dict[str | None, str] = {}  # each file's digest, or why it has none, when first asked
        self.why_absent = f"their {self._what}s are no longer in {self._root}"

    def has(self, file: str | None) -> bool:
        return file is not None and os.path.exists(f"{self._root}/{file}")

    def read(self, file: str | None) -> tuple[bytes, str]:
        signed = self._signature(file)
        try:
            content = self._read(file)
        except Rejection as rejection:
            self._seen.setdefault(file, rejection.detail)
            raise
        digest = xxhash.xxh3_128_hexdigest(content)
        self._seen.setdefault(file, digest)
        self._memo.put(f"{file}", signed, digest)
        return content, digest

    def digest(self, file: str | None) -> str:
        """The file is read only if its status is not one that the memo knows."""
        if file not in self._seen:
            with suppress(Rejection):
                self._seen[file] = self._memo.get(
                    f"{file}", self._signature(file), lambda: self.read(file)[1]
                )
        return self._seen[file]

    def _signature(self, file: str | None) -> str | None:
        return None if file is None else signature([f"{self._root}/{file}"])

    def _read(self, file: str | None) -> bytes:
        what = self._what
        path = f"{self._root}/{file}"
        if file is None:
            raise Rejection(f"missing_{what}", f"the image has no {what}")
        try:
            return read_bytes(path, MAX_RPN_INPUT_BYTES)
        except FileNotFoundError:
            raise Rejection(f"missing_{what}", f"the {what} file does not exist") from None
        except OSError as error:
            blame_input(error, path)
            raise Rejection(f"bad_{what}", f"the {what} file cannot be read: {error.strerror}") from None
