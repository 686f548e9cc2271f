"""`detectron2:CONFIG`"""

import re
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

FROM_CONFIG = re.compile(r"^pixel_(mean|std)$|\.cell_anchors\.")


class Detectron2Model(FrameworkModel):
    @classmethod
    def architecture_of(cls, name: str, checkpoint: Path | None) -> str:
        """The config's MODEL, as YAML."""
        require_checkpoint(name, checkpoint)
        model = settings_module(name).read_config(config_path(name)).MODEL
        model.WEIGHTS = ""
        return model.dump()

    def build(self) -> tuple[Any, Forward, Keys]:
        reading = settings_module(self.name)
        cfg = reading.get_cfg()
        cfg.MODEL.merge_from_other_cfg(cfg.load_cfg(self.architecture))
        model = reading.build(cfg)
        rpn = model.proposal_generator
        require(rpn is not None, "it has no RPN")
        assert self.checkpoint is not None
        # Older checkpoints also hold the anchors and the pixel statistics, which the config decides.
        weights = {
            name: each
            for name, each in read_checkpoint(self.checkpoint).items()
            if not FROM_CONFIG.search(name)
        }
        load_rpn_weights(model, weights, "roi_heads")

        def forward(batch: Any) -> Any:
            features = model.backbone(batch)
            return rpn.rpn_head([features[name] for name in rpn.in_features])

        settings = {
            "preset": reading.PRESET,
            "rpn.mean": cfg.MODEL.PIXEL_MEAN,
            "rpn.std": cfg.MODEL.PIXEL_STD,
        }
        settings |= {"anchors.shapes": reading.anchor_shapes(rpn)} | reading.rpn_settings(rpn)
        return model, forward, settings
