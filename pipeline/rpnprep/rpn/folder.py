"""Maps that were saved beforehand, one `.npz` file per variant."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from zipfile import ZipFile

import numpy as np

from rpnprep.config.rpn import Rpn
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection, blame_input
from rpnprep.ops import Rules
from rpnprep.ops.maps import check_maps
from rpnprep.rpn.proposal_layer import Maps, from_maps
from rpnprep.rpn.source import Answer, Request
from rpnprep.support.arrays import Array
from rpnprep.support.limits import MAX_RPN_INPUT_BYTES


@dataclass(frozen=True)
class MapsFolder:
    root: Path
    settings: Rpn
    by_side: bool  # each short side has a subfolder
    is_model = False
    uses_anchors = True

    @property
    def name(self) -> str:
        return f"maps in {self.settings.source}"

    @property
    def identity(self) -> str:
        return f"maps, {self.settings.layout}"

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        if ".." in entry.image_id.split("/"):
            return None
        return (
            f"{f'{short_side}/' if self.by_side else ''}{entry.image_id}{'.flipped' if flipped else ''}.npz"
        )

    def proposals(self, requests: Sequence[Request], rules: Rules, device: str) -> list[Answer]:
        return from_maps(list(map(self._maps, requests)), requests, rules, device)

    def _maps(self, request: Request) -> Maps:
        try:
            return check_maps(_load(request.content), request.grids, self.settings)[0]
        except Rejection as rejection:
            return rejection


def _load(content: bytes) -> list[tuple[Array, Array]]:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            members = cast(ZipFile, archive.zip).infolist()
            if sum(member.file_size for member in members) > MAX_RPN_INPUT_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_RPN_INPUT_BYTES:,} bytes")
            levels = range(max(sum(name.startswith("scores_") for name in archive.files), 1))
            names = [(f"scores_{level}", f"deltas_{level}") for level in levels]
            if missing := [name for pair in names for name in pair if name not in archive.files]:
                raise ValueError(f"it holds {', '.join(archive.files) or 'nothing'}, but no {missing[0]}")
            return [(np.asarray(archive[scores]), np.asarray(archive[deltas])) for scores, deltas in names]
    except Exception as error:  # zipfile, zlib and NumPy each have their own types for a damaged file
        blame_input(error, "a map")
        raise Rejection("bad_map", f"not a usable .npz file: {error}") from None
