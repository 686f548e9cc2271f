"""A file of boxes as a source of proposals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from typing_extensions import Self

from rpnprep import ops
from rpnprep.config.proposal_file import ProposalFile
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection
from rpnprep.rpn.box_files.readings import are_inverted, count_strays, in_original_pixels, reach
from rpnprep.rpn.placing import place
from rpnprep.rpn.source import Answer, Request, ScoredBoxes
from rpnprep.support.arrays import Array

NOT_LISTED = "the proposal file does not list the image"
FEW_STRAYS = 4  # in one image, these are clipped even if they are most of its boxes


@dataclass(frozen=True)
class BoxFile:
    """An image's input is its own part of the file: float32 rows of x1, y1, x2, y2 and score, best first.

    The driver's can read any image's, and stays with the driver. A worker is sent a `share`.
    It is its own `InputStore`.
    """

    name: str
    identity: str
    root: Path
    file: str
    settings: ProposalFile
    digests: Mapping[str, str]  # by input file, for the images that the file has
    content: Callable[[str], bytes]
    is_model = uses_anchors = False

    def input_file(self, entry: Entry, flipped: bool = False, short_side: int = 0) -> str:
        return f"{self.file}#{entry.image_id}"

    def has(self, file: str | None) -> bool:
        return file in self.digests

    @property
    def why_absent(self) -> str:
        return f"their boxes are no longer in {self.root / self.file}"

    def read(self, file: str | None) -> tuple[bytes, str]:
        if file is None or file not in self.digests:
            raise Rejection("missing_proposals", NOT_LISTED)
        return self.content(file), self.digests[file]

    def digest(self, file: str | None) -> str:
        return self.digests.get(file or "", NOT_LISTED)

    def share(self, entries: Iterable[Entry]) -> Self:
        """With only these images, whose boxes it then holds."""
        contents = {
            name: self.content(name) for name in map(self.input_file, entries) if name in self.digests
        }
        return replace(
            self, digests={name: self.digests[name] for name in contents}, content=contents.__getitem__
        )

    def proposals(self, requests: Sequence[Request], rules: ops.Rules, device: str) -> list[Answer]:
        answers: list[Answer] = []
        chosen: dict[tuple[bytes, tuple[int, int]], ScoredBoxes] = {}  # an image's variants share these
        for request in requests:
            try:
                if (image := (request.content, request.size)) not in chosen:
                    chosen[image] = self._chosen(*image, rules)
                answers.append(place(chosen[image], request, rules))
            except Rejection as rejection:
                answers.append(rejection)
        return answers

    def _chosen(self, content: bytes, size: tuple[int, int], rules: ops.Rules) -> ScoredBoxes:
        """In original pixels."""
        settings = self.settings
        rows = np.frombuffer(content, np.float32).reshape(-1, 5)
        _refuse(rows, ~np.isfinite(rows), "lacks a number, or holds NaN or infinity")
        _refuse(rows, are_inverted(rows)[:, None], "ends before it starts")
        boxes = in_original_pixels(rows[:, :4].astype(np.float64), settings.frame, size, rules.settings.image)
        if settings.check and count_strays(boxes, size) > max(len(boxes) / 2, FEW_STRAYS):
            raise Rejection(
                "bad_proposals", f"most of the image's boxes do not lie in it: they {reach(boxes, size)}"
            )

        inside = boxes.clip(0, size[::-1] * 2)
        sides = np.minimum(inside[:, 2] - inside[:, 0], inside[:, 3] - inside[:, 1])
        least_score = -np.inf if settings.min_score is None else np.float32(settings.min_score)
        kept = np.flatnonzero((sides > 0) & (sides >= settings.min_size) & (rows[:, 4] >= least_score))
        if settings.nms_threshold is not None:
            kept = kept[ops.nms(inside[kept], rows[kept, 4], settings.nms_threshold, limit=settings.limit)]
        kept = kept[: settings.limit]
        return ScoredBoxes(boxes[kept], rows[kept, 4])


def _refuse(rows: Array, faults: Array, what: str) -> None:
    if faults.any():
        *box, score = rows[faults.any(axis=1)][0].tolist()
        corners = ", ".join(f"{value:g}" for value in box)
        raise Rejection("bad_proposals", f"the box ({corners}), with score {score:g}, {what}")
