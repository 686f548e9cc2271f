"""An output as an MMDetection data set."""

from typing import Any

import numpy as np
import torch
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmdet.structures.bbox import HorizontalBoxes

from rpnprep.frameworks.images import Images
from rpnprep.frameworks.rpn import STORED, Stored
from rpnprep.model_settings.mmdet import PRESET

USUAL_FILTER = {"filter_empty_gt": True, "min_size": 32}  # that of MMDetection's own configs


@DATASETS.register_module()
class RpnprepShards(BaseDetDataset):
    """An item is read when it is asked for, so the list holds only each image's size, for the samplers."""

    def __init__(self, output: str, proposals: int = 0, data_root: str | None = None, **options: Any) -> None:
        train = not options.get("test_mode")
        wanted = (options.get("filter_cfg", USUAL_FILTER) if train else None) or {}
        self._images = Images(
            output,
            PRESET,
            data_root,
            train,
            proposals > 0,
            wanted.get("filter_empty_gt", False),
            wanted.get("min_size", 0),
        )
        self._proposals = proposals
        usual = {
            "pipeline": [{"type": "mmdet.PackDetInputs"}],
            "metainfo": {"classes": self._images.reader.classes},
        }
        super().__init__(**usual | options)

    def load_data_list(self) -> list[dict[str, int]]:
        return [
            {"position": position, "height": height, "width": width}
            for position, (height, width) in enumerate(self._images.sizes.tolist())
        ]

    def get_cat_ids(self, idx: int) -> list[int]:
        return (self._images[self.get_data_info(idx)["position"]].gt_class - 1).tolist()

    def prepare_data(self, idx: int) -> Any:
        results = self.get_data_info(idx)
        record = self._images[results["position"]]
        scales = record.resized_width / record.width, record.resized_height / record.height
        results |= {
            "img_id": self._images.own_id(record),
            "img_path": str(self._images.reader.data_root / str(record.file)),
            "img": record.image()[..., ::-1].copy(),
            "ori_shape": (record.height, record.width),
            "img_shape": (record.resized_height, record.resized_width),
            "scale_factor": scales,
            "flip": record.flipped,
            "flip_direction": "horizontal" if record.flipped else None,
            # A metric compares them with detections in original pixels.
            "gt_bboxes": HorizontalBoxes(
                record.gt_boxes / (scales * 2) if self.test_mode else record.gt_boxes, torch.float32
            ),
            "gt_bboxes_labels": record.gt_class.astype(np.int64) - 1,
            "gt_ignore_flags": np.zeros(len(record.gt_class), bool),
        }
        if self._proposals:
            results["proposals"], results["proposals_scores"] = (
                each[: self._proposals] for each in record.proposals()
            )
        packed = self.pipeline(results)
        if packed and "data_samples" in packed:
            packed["data_samples"].set_metainfo({STORED: Stored(record)})
        return packed
