"""Settings for a file of boxes that stands in for an RPN."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rpnprep.presets.section import Count, Fraction, Section

Corners = Literal["xyxy", "xywh", "yxyx", "cxcywh"]
Frame = Literal["original", "resized", "fractions"]
FORMATS = {".json": "coco", ".pkl": "pickles", ".pickle": "pickles", ".mat": "matlab", ".parquet": "parquet"}


class ProposalFile(Section):
    corners: Corners | None = None
    """What a box's four numbers are: `xyxy`, `xywh`, `yxyx` or `cxcywh`. Without it, as the format says."""
    frame: Frame = "original"
    """Boxes are in the picture's own pixels (`original`), in those of the largest short side (`resized`),
    or in `fractions` of its sides."""
    check: bool = True
    """Refuse boxes that the images and their objects show to be in another frame or corner order."""
    max_missing: Fraction = 0.1
    """A file that lacks more than this share of the images is taken for another split's, and refused."""
    min_score: float | None = None
    """Boxes with a lower score are left out."""
    min_size: Annotated[float, Field(ge=0, le=1e5)] = 0
    """Boxes with a side under this many original pixels are left out."""
    nms_threshold: Fraction | None = None
    """A box with more than this IoU with a better one is removed. Without it, there is no NMS."""
    limit: Count | None = None
    """The most boxes of an image, after NMS. Without it, all."""


def box_format(place: str) -> str | None:
    """The format that `place` holds boxes in, going by its name. A folder may hold Parquet files."""
    path = Path(os.path.expanduser(place))
    if os.path.isdir(path):
        return "parquet" if any(path.glob("*.parquet")) and not any(path.glob("*.npz")) else None
    return FORMATS.get(path.suffix.lower())
