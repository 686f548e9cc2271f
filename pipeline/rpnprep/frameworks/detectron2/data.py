"""An output as a data set of what Detectron2's DatasetMapper gives."""

from typing import Any

import torch
from detectron2.data import build_detection_train_loader
from detectron2.structures import Boxes, Instances

from rpnprep.api import Place
from rpnprep.frameworks.images import Images
from rpnprep.frameworks.rpn import STORED, Stored
from rpnprep.model_settings.detectron2 import PRESET
from rpnprep.model_settings.reading import require
from rpnprep.reader import Record


class StoredField(Stored):
    """As a field of `Instances`, it has the objects' length, and is indexed along with them."""

    def __init__(self, record: Record, objects: int) -> None:
        super().__init__(record)
        self._objects = objects

    def __len__(self) -> int:
        return self._objects

    def __getitem__(self, chosen: Any) -> "StoredField":
        return StoredField(self.record, torch.arange(self._objects)[chosen].numel())


class Shards(torch.utils.data.Dataset):
    """`classes` is the metadata's `thing_classes`."""

    def __init__(self, out: Place, cfg: Any, train: bool, data_root: Place | None) -> None:
        require(cfg.INPUT.FORMAT in ("RGB", "BGR"), f"INPUT.FORMAT is {cfg.INPUT.FORMAT}")
        require(
            not (train and (cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON)),
            "an output has no masks or keypoints",
        )
        skip_empty = train and cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS
        self._images = Images(out, PRESET, data_root, train, cfg.MODEL.LOAD_PROPOSALS, skip_empty)
        self._cfg = cfg.clone()
        self._train = train
        self.classes = list(self._images.reader.classes)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, position: int) -> dict[str, Any]:
        record = self._images[position]
        cfg = self._cfg
        size = record.resized_height, record.resized_width
        channels = record.image().transpose(2, 0, 1)[:: 1 if cfg.INPUT.FORMAT == "RGB" else -1]
        item = {
            "file_name": str(self._images.reader.data_root / str(record.file)),
            "image_id": self._images.own_id(record),
            "height": record.height,
            "width": record.width,
            "image": torch.from_numpy(channels.copy()),
        }
        if self._train:
            item["instances"] = Instances(
                size,
                gt_boxes=Boxes(torch.from_numpy(record.gt_boxes)),
                gt_classes=torch.from_numpy(record.gt_class).long() - 1,
                **{STORED: StoredField(record, len(record.gt_class))},
            )
        if cfg.MODEL.LOAD_PROPOSALS:
            most = (
                cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN
                if self._train
                else cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
            )
            boxes, scores = (torch.from_numpy(each[:most]) for each in record.proposals())
            item["proposals"] = Instances(size, proposal_boxes=Boxes(boxes), objectness_logits=scores)
        return item

    def loader(self) -> Any:
        cfg = self._cfg
        require(
            cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler",
            f"for {cfg.DATALOADER.SAMPLER_TRAIN}, pass dataset() to build_detection_train_loader",
        )
        return build_detection_train_loader(
            self,
            mapper=None,
            total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
            aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )
