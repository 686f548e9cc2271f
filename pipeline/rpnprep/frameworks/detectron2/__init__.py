"""Detectron2's GeneralizedRCNN and ProposalNetwork. A `config` is a CfgNode, or the path of a YAML file."""

from typing import TYPE_CHECKING, Any, TypeVar

from rpnprep.api import Place

if TYPE_CHECKING:
    from rpnprep.frameworks.detectron2.data import Shards

Model = TypeVar("Model")


def attach(model: Model) -> Model:
    """Make `model` match, sample, propose and suppress with `ops`, in place, and return it.

    Its parameters and state dict stay as they are. Raises ValueError, and changes nothing, if it has a part
    whose results `ops` cannot reproduce.
    """
    from rpnprep.frameworks.detectron2.modules import attach_to

    attach_to(getattr(model, "module", model))  # within DistributedDataParallel
    return model


def dataset(out: Place, config: Any, *, train: bool = True, data_root: Place | None = None) -> "Shards":
    """The model's input for each image of `out`, with stored proposals under MODEL.LOAD_PROPOSALS."""
    from rpnprep.frameworks.detectron2.data import Shards
    from rpnprep.model_settings.detectron2 import read_config

    return Shards(out, read_config(config), train, data_root)


def train_loader(out: Place, config: Any, *, data_root: Place | None = None) -> Any:
    """Detectron2's own endless loader over `dataset`, as the config sets it up."""
    return dataset(out, config, data_root=data_root).loader()


def default_trainer(out: Place, config: Any, *, data_root: Place | None = None) -> Any:
    """A DefaultTrainer with `train_loader`, whose model is attached."""
    from detectron2.engine import DefaultTrainer

    from rpnprep.model_settings.detectron2 import read_config

    class Trainer(DefaultTrainer):
        build_model = staticmethod(lambda cfg: attach(DefaultTrainer.build_model(cfg)))
        build_train_loader = staticmethod(lambda cfg: train_loader(out, cfg, data_root=data_root))

    return Trainer(read_config(config))


def job_settings(config: Any) -> dict[str, Any]:
    """What `rpnprep.run` takes as `settings` to store this config's targets."""
    from rpnprep.model_settings import detectron2
    from rpnprep.model_settings.comparing import beyond_preset

    return beyond_preset(detectron2.job_settings(detectron2.read_config(config)))


def check(config: Any, out: Place) -> None:
    """Raises ValueError, with every difference, unless `out` holds this config's targets."""
    from rpnprep.frameworks.checking import require_fit
    from rpnprep.model_settings import detectron2

    cfg = detectron2.read_config(config)
    require_fit(detectron2.job_settings(cfg), out, cfg.MODEL.ROI_HEADS.NUM_CLASSES)
