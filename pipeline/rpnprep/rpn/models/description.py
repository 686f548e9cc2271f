"""What a file from `rpnprep fit` says about itself, so that it can serve any job."""

import json
import math
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError
from typing_extensions import Self

from rpnprep import ops
from rpnprep.errors import UsageError
from rpnprep.presets.geometry import LevelShapes
from rpnprep.presets.section import Section

STRIDES = (8, 16, 32)
MAX_PIXELS = 1_500_000
MAX_STRETCH = 8  # of the input's long side over its short one; a longer picture is squeezed
MARKER = b'{"rpnprep_rpn":'  # how the description starts, which is the last entry of the file's metadata


class Description(Section):
    rpnprep_rpn: Literal[1] = 1  # the version of this description
    backbone: Literal["mobilenet", "tiny"]
    pixels: Annotated[int, Field(gt=0, le=MAX_PIXELS)]  # the area of the network's input
    shapes: tuple[LevelShapes, LevelShapes, LevelShapes]  # each stride's anchors, in the input's pixels
    small_side: float  # in original pixels: few of the objects that it was fitted to are thinner

    @classmethod
    def find(cls, graph: bytes, name: str) -> Self | None:
        """In an ONNX file's content. Raises UsageError."""
        if (start := graph.rfind(MARKER)) < 0:
            return None
        try:
            return cls.model_validate(json.loads(graph[start : graph.index(b"}", start) + 1]))
        except (ValueError, ValidationError):
            raise UsageError(f"{name} is damaged, or was fitted by a later release of rpnprep") from None

    def rules(self, settings: dict[str, Any]) -> ops.Rules:
        """The network's anchors, with other `settings`."""
        anchors = {"strides": STRIDES, "shapes": self.shapes, "step": "stride"}
        return ops.rules("torchvision", {"anchors": anchors, **settings})


def input_size(size: tuple[float, float], pixels: float) -> tuple[int, int]:
    """The height and width that a picture is resized to. They are whole cells, so that nothing is padding."""
    cell = STRIDES[-1]
    stretch = min(max(size[0], size[1]) / min(size[0], size[1]), MAX_STRETCH)
    short = max(round(math.sqrt(pixels / stretch) / cell), 1) * cell
    long = max(round(pixels / short / cell), 1) * cell
    return (short, long) if size[0] <= size[1] else (long, short)
