"""Gather a file's boxes by image, through temporary files, in whatever order they come.

Rows are first dealt into buckets by their image. Then one bucket at a time is sorted in memory.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from rpnprep.config.proposal_file import Corners
from rpnprep.rpn.box_files.formats import NO_SCORE, BadFile, Batch, Key
from rpnprep.rpn.box_files.readings import CORNERS
from rpnprep.support.arrays import Array
from rpnprep.support.limits import MAX_FILE_BOXES

BUCKETS = 256
HELD_ROWS = 1 << 19  # before they are dealt
ROW = np.dtype([("image", np.int32), ("values", np.float32, 5)])  # a box's four numbers, and its score

Span = tuple[int, int]  # the start and size of some bytes of a file


class Spool:
    """`keys` are the file's images, in the order that it first names them."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.keys: dict[Key, int] = {}
        self.corners: Corners = "xyxy"
        self.lists_images = False
        self._spans: dict[int, Span] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with tempfile.TemporaryFile() as dealt:
            buckets: list[list[Span]] = [[] for _ in range(BUCKETS)]
            counts = np.zeros(0, np.int64)
            for rows in self._rows(batches):
                counts = np.bincount(rows["image"], minlength=len(self.keys)) + np.pad(
                    counts, (0, len(self.keys) - len(counts))
                )
                if counts.max(initial=0) > MAX_FILE_BOXES:
                    key = list(self.keys)[counts.argmax()]
                    raise BadFile(f"image {key!r:.60} has more boxes than the limit of {MAX_FILE_BOXES:,}")
                for bucket, part in _grouped(rows, (rows["image"] % BUCKETS).astype(np.uint8)):
                    buckets[bucket].append(_append(dealt, part))
            dealt.flush()
            for spans in buckets:
                rows = np.frombuffer(b"".join(_read(dealt, span) for span in spans), ROW)
                for image, part in _grouped(rows, rows["image"]):
                    self._spans[image] = _append(self._file, _best_first(part["values"]))
        self._file.flush()

    def rows(self, key: Key | None) -> Array:
        """(P, 5) float32: the four numbers and the score, best first. None is an image that it lacks."""
        span = (0, 0) if key is None else self._spans.get(self.keys[key], (0, 0))
        return np.frombuffer(_read(self._file, span), np.float32).reshape(-1, 5)

    def _rows(self, batches: Iterable[Batch]) -> Iterator[Array]:
        held = [np.empty(0, ROW)]
        count = 0
        for batch in batches:
            if self.keys and batch.corners != self.corners:
                both = f"{CORNERS[self.corners]}, and others {CORNERS[batch.corners]}"
                raise BadFile(f"some of its boxes are {both}")
            self.corners, self.lists_images = batch.corners, batch.lists_images
            numbers = np.array([self.keys.setdefault(key, len(self.keys)) for key in batch.keys], np.int32)
            rows = np.empty(len(batch.image), ROW)
            rows["image"] = numbers[batch.image]
            with np.errstate(all="ignore"):  # what float32 cannot hold becomes infinite, and is rejected
                rows["values"][:, :4] = batch.boxes
                rows["values"][:, 4] = batch.scores
            held.append(rows)
            if (count := count + len(rows)) >= HELD_ROWS:
                yield np.concatenate(held)
                held, count = [rows[:0]], 0
        yield np.concatenate(held)


def _grouped(rows: Array, groups: Array) -> Iterator[tuple[int, Array]]:
    """Within a group, rows keep their order."""
    order = np.argsort(groups, kind="stable")
    groups = groups[order]
    starts = np.flatnonzero(np.diff(groups.astype(np.int64), prepend=-1))
    return zip(groups[starts].tolist(), np.split(rows.take(order), starts[1:]), strict=False)


def _best_first(values: Array) -> Array:
    """Boxes without scores get falling ones, so that every later sort keeps their order."""
    values = values[np.argsort(-values[:, 4], kind="stable")]
    if (values[:, 4] == NO_SCORE).all():
        values[:, 4] = 1 - np.arange(len(values)) / len(values)
    return values


def _append(file: IO[bytes], rows: Array) -> Span:
    return file.tell(), file.write(rows.tobytes())


def _read(file: IO[bytes], span: Span) -> bytes:
    return os.pread(file.fileno(), span[1], span[0])
