"""What every kind of model has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from rpnprep.config.rpn import Rpn
from rpnprep.datasets.filesystem import open_regular
from rpnprep.datasets.pictures import load_picture
from rpnprep.errors import UsageError
from rpnprep.rpn.source import Request
from rpnprep.support.arrays import Array, DeviceArray

Outputs = Sequence[tuple[DeviceArray, DeviceArray]]  # a batch's scores and deltas, for each level


class Network(ABC):
    """A loaded model."""

    on_gpu = False  # whether it has been seen to compute on a GPU
    ignores_batch = False  # whether a picture's maps are the same, to the bit, in a batch of any size

    @abstractmethod
    def __call__(self, batch: Array) -> Outputs:
        """`batch` holds pictures from `Model.feed`."""

    def gpu_obstacle(self) -> str:
        """What is known to keep it off any GPU with the packages installed here; empty if nothing is."""
        return ""


@dataclass(frozen=True)
class Model(ABC):
    """Says where a network is, and holds none: only `load` imports a framework."""

    name: str
    settings: Rpn  # what the network takes and gives

    @property
    def folder(self) -> str | None:
        """For Python code, which must be watched to know what it loads: where it was looked for first."""
        return None

    @abstractmethod
    def digest(self) -> str:
        """Of the files that the job names, wherever they lie."""

    @abstractmethod
    def load(self, device: str) -> Network:
        """For "cuda", on the GPU if the network can run there, and else on the CPU."""

    def feed(self, request: Request) -> Array:
        """A (3, padded height, padded width) float32 picture. Raises Rejection."""
        pixels = load_picture(request.content, request.orientation, request.flipped, request.resized)
        canvas = np.zeros((3, *request.padded), np.float32)
        picture = canvas[:, : request.resized[0], : request.resized[1]]
        picture[:] = self.channels_first(pixels)
        picture -= np.array(self.settings.mean, np.float32)[:, None, None]
        picture /= np.array(self.settings.std, np.float32)[:, None, None]
        return canvas

    def channels_first(self, rgb: Array) -> Array:
        """(H, W, 3) -> (3, H, W), in the declared order of colours."""
        return rgb.transpose(2, 0, 1)[:: 1 if self.settings.channels == "rgb" else -1]


def files_digest(*paths: Path | str | None) -> str:
    """Of the contents alone, so that touching or moving a file changes nothing."""
    digest = xxhash.xxh3_128()
    for path in filter(None, paths):
        try:
            with open(open_regular(path)[0], "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise UsageError(f"the RPN's file {path} cannot be read: {error.strerror}") from None
    return digest.hexdigest()
