"""Maps become proposals through the proposal layer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rpnprep.errors import Rejection
from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import LevelMaps
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.ops.proposals import select_proposals
from rpnprep.rpn.source import Answer, Request, ScoredBoxes

Maps = list[LevelMaps] | Rejection  # one variant's checked maps, or why it has none


def from_maps(maps: Sequence[Maps], requests: Sequence[Request], rules: Rules, device: str) -> list[Answer]:
    usable = [
        (own, request) for own, request in zip(maps, requests, strict=True) if not isinstance(own, Rejection)
    ]
    sizes = np.array([request.resized for _, request in usable], np.int64).reshape(-1, 2)
    scales = np.array([request.scale for _, request in usable])
    kept = select_proposals(
        make_grids(rules, sizes), [own for own, _ in usable], sizes, scales, rules, kernels_for(device)
    )
    found = (
        ScoredBoxes(kept.boxes[start:stop], kept.scores[start:stop]) for start, stop in pairwise(kept.offsets)
    )
    return [own if isinstance(own, Rejection) else next(found) for own in maps]
