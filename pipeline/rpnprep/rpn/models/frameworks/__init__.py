"""A framework's own model as the RPN: `torchvision:NAME`, `detectron2:CONFIG` or `mmdet:CONFIG`."""

from rpnprep.config import make_job
from rpnprep.errors import UsageError
from rpnprep.model_settings.comparing import beyond_preset
from rpnprep.model_settings.reading import Keys
from rpnprep.rpn.models.frameworks.base import FrameworkModel
from rpnprep.rpn.models.frameworks.detectron2 import Detectron2Model
from rpnprep.rpn.models.frameworks.mmdet import MmdetModel
from rpnprep.rpn.models.frameworks.torchvision import TorchvisionModel

KINDS: dict[str, type[FrameworkModel]] = {
    "torchvision": TorchvisionModel,
    "detectron2": Detectron2Model,
    "mmdet": MmdetModel,
}


def framework_of(source: object) -> type[FrameworkModel] | None:
    prefix, colon, _ = str(source).partition(":")
    return KINDS.get(prefix) if colon else None


def with_model_settings(given: Keys) -> Keys:
    """What a framework's model says of itself fills in what the user leaves out, the preset too."""
    if (kind := framework_of(given.get("rpn.source"))) is None:
        return given
    own = kind.settings_of(given["rpn.source"])
    if given.get("preset", own["preset"]) != own["preset"]:
        raise UsageError(
            f"the RPN {given['rpn.source']} needs the preset {own['preset']}, not {given['preset']}"
        )
    # Its shapes would override the user's scales unseen, where a difference is to be refused.
    hidden = "anchors." if any(key.startswith("anchors.") for key in given) else ()
    # Where the preset has the same, its own values stand, so that an output's digests do not change.
    usual = make_job({"preset": own["preset"]}).dotted()
    filled = {key: usual[key] for key in own} | beyond_preset(own)
    return {key: value for key, value in filled.items() if not key.startswith(hidden)} | given
