"""Stands in for a model in `rpnprep check`: it decodes each picture as a model would, and runs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rpnprep.datasets.pictures import decode_picture
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection
from rpnprep.kernels.interface import LevelMaps
from rpnprep.rpn.source import Answer, Request


@dataclass(frozen=True)
class PicturesOnly:
    root: Path
    name = identity = "pictures only"
    is_model = True

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        return entry.picture

    def maps(self, requests: Sequence[Request], device: str) -> list[Answer]:
        faults: dict[bytes, Rejection] = {}
        for content in {request.content for request in requests}:
            try:
                decode_picture(content, 1, False)
            except Rejection as rejection:
                faults[content] = rejection
        return [faults.get(request.content) or _blank(request) for request in requests]


def _blank(request: Request) -> list[LevelMaps]:
    deltas = (np.zeros((rows * cols, per_cell, 4), np.float32) for rows, cols, per_cell in request.grids)
    return [LevelMaps(each[..., 0], each) for each in deltas]
