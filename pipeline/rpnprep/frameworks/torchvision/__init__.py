"""torchvision's Faster R-CNN, and the Mask and Keypoint R-CNNs that are built on it."""

from typing import TYPE_CHECKING, Any, TypeVar

from rpnprep.api import Place

if TYPE_CHECKING:
    from rpnprep.frameworks.torchvision.data import Shards

Model = TypeVar("Model")


def attach(model: Model, *, stored_proposals: bool = False) -> Model:
    """Make `model` match, sample, propose and suppress with `ops`, in place, and return it.

    Its parameters and state dict stay as they are, unless `stored_proposals` replaces its RPN by those of
    `dataset`. Raises ValueError, and changes nothing, if it has a part whose results `ops` cannot reproduce.
    """
    from rpnprep.frameworks.torchvision.modules import attach_to

    attach_to(model, stored_proposals)
    return model


def dataset(
    out: Place, *, train: bool = True, proposals: bool = False, data_root: Place | None = None
) -> "Shards":
    """An item for each image of the output `out`. With `train`, a stored flip is drawn at each access.

    proposals: leave out the images that have none, for a model with `stored_proposals`.
    """
    from rpnprep.frameworks.images import Images
    from rpnprep.frameworks.torchvision.data import Shards

    return Shards(Images(out, "torchvision", data_root, train, needs_proposals=proposals))


def job_settings(model: Any) -> dict[str, Any]:
    """What `rpnprep.run` takes as `settings` to store this model's targets."""
    from rpnprep.model_settings import torchvision
    from rpnprep.model_settings.comparing import beyond_preset

    return beyond_preset(torchvision.job_settings(model))


def check(model: Any, out: Place) -> None:
    """Raises ValueError, with every difference, unless `out` holds this model's targets."""
    from rpnprep.frameworks.checking import require_fit
    from rpnprep.frameworks.torchvision.data import class_labels
    from rpnprep.model_settings import torchvision

    settings = torchvision.job_settings(model)
    scores = getattr(model.roi_heads.box_predictor, "cls_score", None)
    require_fit(
        settings, out, scores and scores.out_features - 1, lambda reader: int(class_labels(reader).max())
    )
