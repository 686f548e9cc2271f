"""`mmdet:CONFIG`"""

from pathlib import Path
from typing import Any

from rpnprep.model_settings.reading import Keys, require
from rpnprep.rpn.models.checkpoints import read_checkpoint
from rpnprep.rpn.models.frameworks.base import (
    Forward,
    FrameworkModel,
    config_path,
    load_rpn_weights,
    require_checkpoint,
    settings_module,
)


class MmdetModel(FrameworkModel):
    @classmethod
    def architecture_of(cls, name: str, checkpoint: Path | None) -> str:
        """The config's `model`, and the imports that register its parts, as a config of their own."""
        require_checkpoint(name, checkpoint)
        reading = settings_module(name)
        cfg = reading.read_config(config_path(name))
        return reading.Config(
            {key: cfg[key] for key in ("model", "custom_imports") if key in cfg}
        ).pretty_text

    def build(self) -> tuple[Any, Forward, Keys]:
        reading = settings_module(self.name)
        cfg = reading.Config.fromstring(self.architecture, ".py")
        model = reading.build(cfg.model)
        require(reading.has_rpn(model), "it has no rpn_head")
        rpn = model.rpn_head
        assert self.checkpoint is not None
        load_rpn_weights(model, read_checkpoint(self.checkpoint), "roi_head")
        settings = {
            "preset": reading.PRESET,
            "anchors.shapes": reading.anchor_shapes(rpn),
        } | reading.anchor_settings(rpn)
        settings |= reading.preprocessing(cfg)
        return model, lambda batch: rpn(model.extract_feat(batch)), settings
