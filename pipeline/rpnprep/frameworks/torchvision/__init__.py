"""torchvision's Faster R-CNN, and the Mask and Keypoint R-CNNs that are built on it."""

from typing import TypeVar

Model = TypeVar("Model")


def attach(model: Model) -> Model:
    """Make `model` match, sample, propose and suppress with `ops`, in place, and return it.

    Its parameters and state dict stay as they are. Raises ValueError, and changes nothing, if the model has a
    part whose results `ops` cannot reproduce.
    """
    from rpnprep.frameworks.torchvision.modules import attach_to

    attach_to(model)
    return model
