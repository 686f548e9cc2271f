"""Read the files that an RPN source works from, and fingerprint them on the way."""

from collections.abc import Iterable
from contextlib import suppress

import xxhash

from rpnprep.config import Job
from rpnprep.datasets.files import read_bytes
from rpnprep.datasets.inputs import Input
from rpnprep.errors import Rejection
from rpnprep.limits import MAX_RPN_INPUT_BYTES
from rpnprep.rpn.source import Source


class RpnInputs:
    """One shard's maps or pictures."""

    def __init__(self, source: Source, inputs: Iterable[Input]) -> None:
        self.source = source
        # Reading an annotation may find a picture that listing did not.
        self._entries = {each.entry.image_id: each.entry._replace(picture=each.picture) for each in inputs}
        self._seen: dict[str | None, str] = {}  # each file's digest, or why it has none

    def file(self, image_id: str, flipped: bool, short_side: int) -> str | None:
        return self.source.input_file(self._entries[image_id], flipped, short_side)

    def read(self, file: str | None) -> bytes:
        """Raises Rejection."""
        try:
            content = self._read(file)
        except Rejection as rejection:
            self._seen.setdefault(file, rejection.detail)
            raise
        self._seen.setdefault(file, xxhash.xxh3_128_hexdigest(content))
        return content

    def digest(self, job: Job) -> str:
        """Of every variant's file: as it was when first read, or else as it is now."""
        files = [
            self.file(image_id, *variant) for image_id in self._entries for variant in job.image.variants
        ]
        for file in files:
            if file not in self._seen:
                with suppress(Rejection):
                    self.read(file)
        return xxhash.xxh3_128_hexdigest(repr([self._seen[file] for file in files]).encode())

    def _read(self, file: str | None) -> bytes:
        what = "picture" if self.source.is_model else "map"
        if file is None:
            raise Rejection(f"missing_{what}", f"the image has no {what}")
        try:
            return read_bytes(f"{self.source.root}/{file}", MAX_RPN_INPUT_BYTES)
        except FileNotFoundError:
            raise Rejection(f"missing_{what}", f"the {what} file does not exist") from None
        except OSError as error:
            raise Rejection(f"bad_{what}", f"the {what} file cannot be read: {error.strerror}") from None
