"""Settings that say where RPN maps come from, and what a model is fed."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rpnprep.presets.layers import MapLayout
from rpnprep.presets.section import Positive

PLACES = {"source", "folder", "checkpoint", "backbone_dir"}  # settings that say where files are
PIXEL_KEYS = ("rpn.channels", "rpn.mean", "rpn.std")
PREPROCESSING_KEYS = ("rpn.preprocessing", *PIXEL_KEYS)
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
PREPROCESSING = {
    "imagenet": ("rgb", IMAGENET_MEAN, IMAGENET_STD),
    "detectron2": ("bgr", (103.53, 116.28, 123.675), (1, 1, 1)),
    "py-faster-rcnn": ("bgr", (102.9801, 115.9465, 122.7717), (1, 1, 1)),
}


class Rpn(MapLayout):
    source: str | None = None
    """`builtin`, `none`, a folder of maps, an `.onnx` file, `module:callable`, a framework's model,
    or a file of boxes."""
    input_layout: Literal["nchw", "nhwc"] = "nchw"
    """The axis order of the pictures that a model takes."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of their colours."""
    mean: tuple[float, float, float] = IMAGENET_MEAN
    """Subtracted from pixel values of 0 to 255, in the order of `channels`. The default is ImageNet's."""
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD
    """The divisors of the pixel values, after `mean` is subtracted."""
    passes: Literal["variant", "picture"] = "variant"
    """Your model runs on each variant, which is exact, or once on each picture, at the largest short side."""
    batch_size: Annotated[int, Field(gt=0, le=256)] = 1
    """Pictures of one padded size that a model takes at once. More than 1 is meant for a GPU."""
    precision: Literal["float32", "tf32"] = "float32"
    """`tf32` lets a GPU round the inputs of a model's convolutions and matrix products to 10 bits."""
    folder: str | None = None
    """Where `module:callable` is looked for before the current folder. An output records it."""
    checkpoint: str | None = None
    """A file of PyTorch weights for a framework's model or `module:callable`."""
    backbone_dir: str | None = None
    """A folder with the `model.safetensors` of `builtin`'s backbone. Without it, that is downloaded."""


def with_preprocessing(given: dict[str, Any]) -> dict[str, Any]:
    """A named preprocessing fills in the pixel settings, and any one of those declares it."""
    if isinstance(name := given.get("rpn.preprocessing"), str) and name in PREPROCESSING:
        return dict(zip(PIXEL_KEYS, PREPROCESSING[name], strict=True)) | given
    return {"rpn.preprocessing": "declared"} | given if given.keys() & PIXEL_KEYS else given
