"""An output as a data set in the form of torchvision's detection reference."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rpnprep.frameworks.images import Images
from rpnprep.frameworks.rpn import STORED, Stored
from rpnprep.reader import Reader, Record
from rpnprep.support.arrays import Array


class Shards(torch.utils.data.Dataset):
    """Items are a (3, H, W) picture from 0 to 1, at its original size, and its target.

    `num_classes` is what the model's builder takes, and `collate` what a DataLoader does.
    """

    def __init__(self, images: Images) -> None:
        self._images = images
        self._labels = class_labels(images.reader)
        self.num_classes = int(self._labels.max()) + 1
        self.classes = dict(zip(self._labels[1:].tolist(), images.reader.classes, strict=True))  # by label

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, position: int) -> tuple[Tensor, dict[str, Any]]:
        record = self._images[position]
        image_id = self._images.own_id(record)
        target = {
            "boxes": torch.from_numpy(unscaled_boxes(record)),
            "labels": torch.from_numpy(self._labels[record.gt_class]),
            "image_id": image_id if isinstance(image_id, int) else position,
            "area": torch.tensor(record.gt_area, dtype=torch.float32),
            "iscrowd": torch.zeros(len(record.gt_class), dtype=torch.int64),
            STORED: Stored(record),
        }
        return torch.from_numpy(record.original_image()).permute(2, 0, 1).contiguous().float() / 255, target

    def get_height_and_width(self, position: int) -> tuple[int, int]:
        """The reference's grouping by aspect ratio asks for this."""
        return tuple(self._images.sizes[position].tolist())

    @staticmethod
    def collate(items: list[tuple[Tensor, dict[str, Any]]]) -> tuple[list[Any], ...]:
        return tuple(map(list, zip(*items, strict=True)))


def class_labels(reader: Reader) -> Array:
    """By our class number. torchvision numbers COCO's classes by `category_id`, if none is 0."""
    ids = reader.manifest.category_ids
    if (
        reader.job.data.format == "coco"
        and ids
        and all(each and each.isdecimal() and int(each) for each in ids)
    ):
        return np.array([0, *(int(each or 0) for each in ids)])
    return np.arange(len(reader.classes) + 1)


def unscaled_boxes(record: Record) -> Array:
    """Boxes that the model's transform scales to the stored ones to the bit, since that decides ties."""
    stored = record.gt_boxes
    ratios = np.array([record.resized_width, record.resized_height] * 2, np.float32)
    ratios /= np.array([record.width, record.height] * 2, np.float32)
    nearest = boxes = stored / ratios
    for other in np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf), nearest, nearest.round():
        boxes = np.where(other * ratios == stored, other, boxes)
    return boxes.astype(np.float32)
