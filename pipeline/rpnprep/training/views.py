"""Views of the pictures, each flipped, stretched and scaled at random, as the frozen backbone sees them.

The backbone is most of the work, so it runs once for each view, and its features wait in a file.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from rpnprep.config.rpn import IMAGENET_MEAN, IMAGENET_STD
from rpnprep.datasets import AnnotatedImage
from rpnprep.datasets.filesystem import read_bytes
from rpnprep.datasets.pictures import decode_picture
from rpnprep.errors import Rejection
from rpnprep.geometry.pictures import normalise
from rpnprep.ops.ground_truth import CROWD, DONTCARE
from rpnprep.rpn.models.description import STRIDES, input_size
from rpnprep.support.arrays import Array
from rpnprep.support.limits import MAX_RPN_INPUT_BYTES
from rpnprep.training.network import Backbone

SCALES = 0.6, 1.2  # of a view's sides. Shrinking makes more objects small, and those are the ones missed
STRETCH = 0.2  # the most that the logarithm of its aspect ratio changes by
BATCH_PIXELS = 600_000

log = logging.getLogger(__name__)


class View(NamedTuple):
    size: tuple[int, int]  # height and width
    boxes: Array  # (G, 4) objects, the difficult ones too
    dontcare: Array  # (D, 4) crowds and don't-care areas
    start: int  # of its features in the file


def bytes_per_view(backbone: Backbone, pixels: int) -> float:
    """At scale 1, which is above the mean of an image's views."""
    per_pixel = sum(channels / stride**2 for channels, stride in zip(backbone.channels, STRIDES, strict=True))
    return 2 * per_pixel * pixels


class Views:
    """`file` is a temporary one, open for writing and reading."""

    def __init__(
        self, backbone: Backbone, pixels: int, file: IO[bytes], device: str, rng: np.random.Generator
    ) -> None:
        self.of_image: list[list[View]] = []
        self._backbone = backbone.to(device)
        self._pixels = pixels
        self._file = file
        self._device = device
        self._rng = rng

    def add(self, root: Path, image: AnnotatedImage, count: int) -> None:
        """`count` views, spread over the scales. A picture that cannot be read is passed over."""
        scales = np.exp(np.interp(np.arange(count) + self._rng.random(count), (0, count), np.log(SCALES)))
        flips = (np.arange(count) + self._rng.integers(2)) % 2 == 1
        stretches = np.exp(self._rng.uniform(-STRETCH, STRETCH, count))
        sizes = [
            input_size((image.height * stretch, image.width), self._pixels * scale**2)
            for scale, stretch in zip(scales, stretches, strict=True)
        ]
        try:
            content = read_bytes(root / str(image.file), MAX_RPN_INPUT_BYTES)
            picture = decode_picture(content, image.orientation, False, enough=max(map(max, sizes)))
        except (FileNotFoundError, PermissionError, Rejection) as error:
            log.warning("passing over image %s: %s", image.image_id, error)
            return
        self.of_image.append(
            [self._view(picture, image, size, flip) for size, flip in zip(sizes, flips.tolist(), strict=True)]
        )

    def batches(self, epoch: int) -> Iterator[list[View]]:
        """One view of each image, in shuffled batches of one size."""
        by_size = defaultdict(list)
        for number in self._rng.permutation(len(self.of_image)).tolist():
            views = self.of_image[number]
            view = views[(number + epoch) % len(views)]
            by_size[view.size].append(view)
        batches = []
        for (height, width), views in by_size.items():
            count = min(max(BATCH_PIXELS // (height * width), 1), 8)
            batches += [views[start : start + count] for start in range(0, len(views), count)]
        return (batches[number] for number in self._rng.permutation(len(batches)))

    def features(self, batch: Sequence[View]) -> list[Tensor]:
        """(N, channels, rows, columns) for each stride."""
        height, width = batch[0].size
        shapes = [
            (height // stride, width // stride, channels)
            for stride, channels in zip(STRIDES, self._backbone.channels, strict=True)
        ]
        lengths = [rows * cols * channels for rows, cols, channels in shapes]
        stored = np.empty((len(batch), sum(lengths)), np.float16)
        for row, view in zip(stored, batch, strict=True):
            self._file.seek(view.start)
            self._file.readinto(row)  # type: ignore[attr-defined]
        levels = torch.from_numpy(stored).to(self._device).split(lengths, dim=1)
        return [
            level.float().unflatten(1, shape).permute(0, 3, 1, 2)
            for level, shape in zip(levels, shapes, strict=True)
        ]

    def _view(
        self, picture: Image.Image, image: AnnotatedImage, size: tuple[int, int], flipped: bool
    ) -> View:
        height, width = size
        resized = picture.resize((width, height), Image.Resampling.BILINEAR)
        fed = np.empty((3, height, width), np.float32)
        pixels = np.array(ImageOps.mirror(resized) if flipped else resized)
        normalise(pixels, "rgb", IMAGENET_MEAN, IMAGENET_STD, fed)
        with torch.no_grad():
            levels = self._backbone(
                torch.from_numpy(fed)[None].to(self._device, memory_format=torch.channels_last)
            )
        start = self._file.tell()
        self._file.write(
            torch.cat([level.permute(0, 2, 3, 1).flatten() for level in levels]).half().cpu().numpy()
        )

        boxes = np.reshape(image.boxes, (-1, 4)) * ([width / image.width, height / image.height] * 2)
        if flipped:
            boxes[:, 0::2] = width - boxes[:, 2::-2]
        boxes = boxes.astype(np.float32)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        is_area = np.isin(image.kinds, (CROWD, DONTCARE))
        return View(size, boxes[has_area & ~is_area], boxes[has_area & is_area], start)
