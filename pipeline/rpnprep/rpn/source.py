"""What the proposal stage needs from anything that supplies RPN maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection
from rpnprep.kernels.interface import LevelMaps

Answer = list[LevelMaps] | Rejection  # one variant's checked maps, or why it has none


class Request(NamedTuple):
    """One image variant whose maps are wanted."""

    content: bytes  # of the file that `Source.input_file` named
    orientation: int  # see Record.orientation
    flipped: bool
    resized: tuple[int, int]  # height, width
    padded: tuple[int, int]
    grids: Sequence[tuple[int, int, int]]  # rows, columns and anchors per cell, for each level


class Source(Protocol):
    """Small and picklable: it is made by the driver and sent with every task."""

    @property
    def name(self) -> str:
        """What the summary calls it."""

    @property
    def identity(self) -> str:
        """A digest of all that decides the maps besides the input files: weights, layout, preprocessing."""

    @property
    def is_model(self) -> bool: ...

    @property
    def root(self) -> Path:
        """The folder that input files are relative to."""

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        """The one file that a variant's maps are made from. The stage reads it, and fingerprints it."""

    def maps(self, requests: Sequence[Request], device: str) -> list[Answer]:
        """A model loads once per process."""
