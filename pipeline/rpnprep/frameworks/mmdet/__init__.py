"""MMDetection's two-stage detectors. A `config` is an mmengine Config, or the path of its file."""

import os
from typing import Any, TypeVar

from rpnprep.api import Place

Model = TypeVar("Model")


def attach(model: Model) -> Model:
    """Make `model` match, sample, propose and suppress with `ops`, in place, and return it.

    Its parameters and state dict stay as they are. Raises ValueError, and changes nothing, if it has a part
    whose results `ops` cannot reproduce.
    """
    from rpnprep.frameworks.mmdet.modules import attach_to

    attach_to(getattr(model, "module", model))  # within MMDistributedDataParallel
    return model


def dataset(
    out: Place, *, proposals: int = 0, data_root: Place | None = None, **options: Any
) -> dict[str, Any]:
    """The config of a data set with an item for each image of the output `out`, for a loader's `dataset`.

    proposals: how many stored ones each item has, for a Fast R-CNN.
    options: those of any MMDetection data set, such as `test_mode` and `filter_cfg`. A `pipeline` gets a
        picture that is loaded, resized and flipped, and its annotations. By default it only packs them.
    """
    from rpnprep.frameworks.mmdet.data import RpnprepShards

    places = {"output": os.fspath(out), "data_root": data_root and os.fspath(data_root)}
    return {"type": RpnprepShards.__name__, **places, "proposals": proposals, **options}


def job_settings(config: Any) -> dict[str, Any]:
    """What `rpnprep.run` takes as `settings` to store this config's targets."""
    from rpnprep.model_settings import mmdet
    from rpnprep.model_settings.comparing import beyond_preset

    return beyond_preset(mmdet.job_settings(mmdet.read_config(config)))


def check(config: Any, out: Place) -> None:
    """Raises ValueError, with every difference, unless `out` holds this config's targets."""
    from rpnprep.frameworks.checking import require_fit
    from rpnprep.model_settings import mmdet

    cfg = mmdet.read_config(config)
    head = (cfg.model.get("roi_head") or {}).get("bbox_head", {})
    require_fit(
        mmdet.job_settings(cfg), out, (head[0] if isinstance(head, list) else head).get("num_classes")
    )
