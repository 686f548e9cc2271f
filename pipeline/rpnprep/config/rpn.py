"""Settings that say where RPN maps come from, and what a model is fed."""

from typing import Annotated, Literal

from pydantic import Field

from rpnprep.presets.layers import MapLayout
from rpnprep.presets.section import Positive

PLACES = {"source", "folder", "checkpoint", "backbone_dir"}  # settings that say where files are


class Rpn(MapLayout):
    source: str | None = None
    """`builtin`, `none`, a folder of maps, an `.onnx` file, `torchvision:NAME` or `module:callable`."""
    input_layout: Literal["nchw", "nhwc"] = "nchw"
    """The axis order of the pictures that a model takes."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of their colours."""
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    """Subtracted from pixel values of 0 to 255, in the order of `channels`. The default is ImageNet's."""
    std: tuple[Positive, Positive, Positive] = (58.395, 57.12, 57.375)
    """The divisors of the pixel values, after `mean` is subtracted."""
    batch_size: Annotated[int, Field(gt=0, le=256)] = 1
    """Pictures of one padded size that a model takes at once. More than 1 pays only on a GPU."""
    precision: Literal["float32", "tf32"] = "float32"
    """`tf32` lets a GPU round the inputs of a model's convolutions and matrix products to 10 bits."""
    folder: str | None = None
    """Where `module:callable` is looked for before the current folder. An output records it."""
    checkpoint: str | None = None
    """A file of PyTorch weights for `torchvision:NAME` or `module:callable`."""
    backbone_dir: str | None = None
    """A folder with the `model.safetensors` of `builtin`'s backbone. Without it, that is downloaded."""
