"""Stands in for a model in `rpnprep check`: it decodes each picture as a model would, and runs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rpnprep.datasets.pictures import decode_picture
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection
from rpnprep.ops import Rules
from rpnprep.rpn.source import Answer, Request, ScoredBoxes


@dataclass(frozen=True)
class PicturesOnly:
    root: Path
    name = identity = "pictures only"
    is_model = True
    uses_anchors = False

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        return entry.picture

    def proposals(self, requests: Sequence[Request], rules: Rules, device: str) -> list[Answer]:
        faults: dict[bytes, Rejection] = {}
        for content in {request.content for request in requests}:
            try:
                decode_picture(content, 1, False, enough=1)  # at any size, the whole file is read
            except Rejection as rejection:
                faults[content] = rejection
        nothing = ScoredBoxes(np.zeros((0, 4), np.float32), np.zeros(0, np.float32))
        return [faults.get(request.content, nothing) for request in requests]
