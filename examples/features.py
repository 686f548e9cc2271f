"""From a record to a backbone's features."""

import tempfile

import torch
from torch import Tensor
from torch.nn import functional

from rpnprep.config.rpn import IMAGENET_MEAN, IMAGENET_STD
from rpnprep.errors import RpnprepError
from rpnprep.reader import Record
from rpnprep.training.network import Backbone

STRIDE = 16  # of the level that the RPN works on
COARSEST = 32

Features = list[Tensor]  # at strides 8, 16 and 32


def whole_cells(pictures: Tensor) -> Tensor:
    """Padded as the network needs."""
    below, right = ((side + COARSEST - 1) // COARSEST * COARSEST - side for side in pictures.shape[2:])
    return functional.pad(pictures, (0, right, 0, below))


def picture(record: Record) -> Tensor:
    """(1, 3, H, W), normalised."""
    pixels = (torch.from_numpy(record.image()) - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    return whole_cells(pixels.permute(2, 0, 1)[None])


class Extractor:
    """Runs a frozen backbone once for each variant. Its features wait in a temporary folder."""

    def __init__(self, backbone: Backbone) -> None:
        self.channels = backbone.channels
        self._backbone = backbone
        self._folder = tempfile.TemporaryDirectory(prefix="rpnprep-features-")
        self._files: dict[tuple[str, bool, int], str] = {}
        self._unreadable: set[str] = set()

    def __call__(self, record: Record) -> Features | None:
        """None if the picture cannot be read, which is said once."""
        if record.image_id in self._unreadable:
            return None
        key = record.image_id, record.flipped, record.short_side
        try:
            pixels = None if key in self._files else picture(record)
        except (OSError, RpnprepError) as error:
            self._unreadable.add(record.image_id)
            print(f"Passing over image {record.image_id}: {error}")
            return None
        if pixels is not None:
            self._files[key] = f"{self._folder.name}/{len(self._files)}.pt"
            torch.save([each.half().contiguous() for each in self._backbone(pixels)], self._files[key])
        return [level.float() for level in torch.load(self._files[key])]
