"""What every kind of model has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import xxhash

from rpnprep.config.rpn import Rpn
from rpnprep.datasets.filesystem import open_regular
from rpnprep.errors import UsageError
from rpnprep.geometry.pictures import normalise, variant_pixels
from rpnprep.ops import Rules
from rpnprep.presets.geometry import ImageSettings
from rpnprep.rpn.source import Request, make_request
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
    image: ImageSettings  # how its pictures are resized
    uses_anchors: ClassVar[bool] = True  # the job's
    passes_at_once: ClassVar[int] = 2  # on a CPU each may take seconds, and an interruption loses the batch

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

    @property
    def resizing(self) -> dict[str, Any]:
        """What decides its input besides `settings` and a variant's sizes. Antialiasing goes unsaid."""
        facts: dict[str, Any] = (
            {} if self.image.resample == "antialiased" else {"resample": self.image.resample}
        )
        if self.settings.passes == "picture":
            facts["pass"] = (
                self.image.short_sides[-1],
                self.image.max_side,
                self.image.scale_rule,
                self.image.rounding,
            )
        return facts

    @property
    def seconds_per_pass(self) -> float:
        """Roughly, on one core; infinite if that is not known."""
        return math.inf

    @property
    def fed(self) -> str:
        """What the summary says of its input."""
        mean, std = (
            ", ".join(f"{each:.7g}" for each in values) for values in (self.settings.mean, self.settings.std)
        )
        return f"{self.settings.channels.upper()} of 0 to 255, less [{mean}], over [{std}]"

    def own_rules(self, rules: Rules) -> Rules:
        """What its maps become proposals by, in a job of `rules`."""
        return rules

    def own_request(self, request: Request, rules: Rules) -> Request:
        """The one pass that serves every variant of this request's picture, where `rpn.passes` allows."""
        return make_request(
            request.content, request.orientation, False, request.size, self.image.short_sides[-1], rules
        )

    def feed(self, request: Request) -> Array:
        """A (3, padded height, padded width) float32 picture. Raises Rejection."""
        canvas = np.zeros((3, *request.padded), np.float32)
        fed = self.settings
        normalise(self.pixels(request), fed.channels, fed.mean, fed.std, canvas)
        return canvas

    def pixels(self, request: Request) -> Array:
        """(resized height, resized width, 3) RGB."""
        return variant_pixels(
            request.content,
            request.orientation,
            request.flipped,
            request.size,
            request.resized,
            request.scale,
            self.image,
        )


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
