"""From a record to a backbone's features."""

import tempfile

import torch
from torch import Tensor, nn
from torch.nn import functional

from examples.networks import Features
from rpnprep.errors import RpnprepError
from rpnprep.reader import Record

# ImageNet's, which are also the defaults of rpn.mean and rpn.std.
MEAN = torch.tensor([123.675, 116.28, 103.53])
STD = torch.tensor([58.395, 57.12, 57.375])


def picture(record: Record) -> Tensor:
    """(1, 3, padded_height, padded_width), normalised."""
    pixels = torch.from_numpy(record.image()).permute(2, 0, 1)[None].float()
    pixels.sub_(MEAN[:, None, None]).div_(STD[:, None, None])
    padding = 0, record.padded_width - record.resized_width, 0, record.padded_height - record.resized_height
    return functional.pad(pixels, padding) if any(padding) else pixels


class Extractor:
    """Runs a backbone. A frozen one runs once per variant, and its features wait in a temporary folder."""

    def __init__(self, backbone: nn.Module) -> None:
        self._backbone = backbone
        self._frozen = not any(each.requires_grad for each in backbone.parameters())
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
        if not self._frozen:
            return self._backbone(pixels)
        if pixels is not None:
            self._files[key] = f"{self._folder.name}/{len(self._files)}.pt"
            torch.save([each.half().contiguous() for each in self._backbone(pixels)], self._files[key])
        fine, coarse = torch.load(self._files[key])
        return fine.float(), coarse.float()
