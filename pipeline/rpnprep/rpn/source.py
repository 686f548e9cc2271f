"""What the proposal stage needs from anything that supplies proposals."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection
from rpnprep.geometry.resize import resize
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_shapes, pad
from rpnprep.support.arrays import Array


class ScoredBoxes(NamedTuple):
    """One picture's proposals, best first."""

    boxes: Array  # (P, 4) float32
    scores: Array  # (P,) float32


Answer = ScoredBoxes | Rejection  # one variant's proposals in its resized pixels, or why it has none


class Request(NamedTuple):
    """One image variant whose proposals are wanted."""

    content: bytes  # of the file that `Source.input_file` named
    orientation: int  # see AnnotatedImage.orientation
    flipped: bool
    size: tuple[int, int]  # the original height and width
    resized: tuple[int, int]
    padded: tuple[int, int]
    scale: float  # unrounded
    grids: Sequence[tuple[int, int, int]]  # rows, columns and anchors per cell, for each level


def make_request(
    content: bytes, orientation: int, flipped: bool, size: tuple[int, int], short_side: int, rules: Rules
) -> Request:
    """For a picture of `size`, resized as `rules` say."""
    image = rules.settings.image
    resized, scales = resize(np.array([size]), np.array([short_side]), image)
    resized = np.maximum(resized, 1)
    padded = tuple(pad(resized, image)[0].tolist())
    return Request(
        content,
        orientation,
        flipped,
        size,
        tuple(resized[0].tolist()),
        padded,
        float(scales[0]),
        tuple(grid_shapes(rules, padded)),
    )


class Source(Protocol):
    """Small and picklable: it is made by the driver and sent with every task."""

    @property
    def name(self) -> str:
        """What the summary calls it."""

    @property
    def identity(self) -> str:
        """A digest of what decides the proposals besides the input files, such as weights and layout."""

    @property
    def is_model(self) -> bool: ...

    @property
    def uses_anchors(self) -> bool:
        """Whether its proposals are decoded from the job's anchors."""

    @property
    def root(self) -> Path:
        """The folder that input files are relative to."""

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        """The one file that a variant's proposals are made from. The stage reads it, and fingerprints it."""

    def proposals(self, requests: Sequence[Request], rules: Rules, device: str) -> list[Answer]:
        """A model loads once per process."""
