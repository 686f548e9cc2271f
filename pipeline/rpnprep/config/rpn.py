"""Settings that say where RPN maps come from and how they are laid out."""

from typing import Literal

from rpnprep.config.section import Section


class Rpn(Section):
    source: str | None = None
    """`builtin`, `none`, a folder of maps, an `.onnx` file, `torchvision:NAME` or `module:callable`."""
    layout: Literal["nhwc", "nchw"] = "nhwc"
    """The axis order of the maps."""
    scores: Literal["pairs", "halves", "logits"] = "pairs"
    """Softmax probabilities as (A, 2) `pairs` or (2, A) `halves`, or one logit an anchor."""
