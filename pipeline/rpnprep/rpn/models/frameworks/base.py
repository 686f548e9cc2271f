"""What the frameworks' models have in common."""

import importlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.config.rpn import PIXEL_KEYS
from rpnprep.errors import UsageError
from rpnprep.model_settings.comparing import DECODING, differences
from rpnprep.model_settings.reading import Keys
from rpnprep.rpn.models.checkpoints import load_weights
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest

Forward = Callable[
    [Any], tuple[Sequence[Any], Sequence[Any]]
]  # from a batch to each level's logits and deltas


@dataclass(frozen=True)
class FrameworkModel(Model):
    """Only its backbone and its RPN's head run. The checkpoint may have any number of classes."""

    architecture: str  # all that decides the network besides its weights, so that workers need no config file
    checkpoint: Path | None
    job: Job = field(compare=False)

    @classmethod
    def of(cls, name: str, job: Job, checkpoint: Path | None) -> Self:
        return cls(name, job.rpn, job.image, cls.architecture_of(name, checkpoint), checkpoint, job)

    @classmethod
    @abstractmethod
    def architecture_of(cls, name: str, checkpoint: Path | None) -> str: ...

    @classmethod
    def settings_of(cls, name: str) -> Keys:
        """With the picture sizes of inference."""
        reading = settings_module(name)
        return reading.job_settings(reading.read_config(config_path(name)), train=False)

    @abstractmethod
    def build(self) -> tuple[Any, Forward, Keys]:
        """The module with its weights, what runs it, and the settings that a job must share with it."""

    def digest(self) -> str:
        return f"{self.architecture} {files_digest(self.checkpoint)}"

    def load(self, device: str) -> Network:
        module, run, settings = self.build()
        for key, difference in differences(settings, self.job).items():
            if key.startswith((*DECODING, *PIXEL_KEYS)):
                raise UsageError(
                    f"the RPN {self.name} does not fit this job, in which {difference}. "
                    "If its config has changed, name a job, not an output"
                )
        from rpnprep.rpn.models.pytorch import TorchNetwork, hand_over

        def forward(batch: Any) -> Outputs:
            return [
                (hand_over(scores, device), hand_over(deltas, device))
                for scores, deltas in zip(*run(batch), strict=True)
            ]

        return TorchNetwork(module, forward, device, self.settings.precision == "tf32")


def settings_module(name: str) -> Any:
    """The module of `model_settings` for the source `name`. It imports the framework."""
    framework = name.partition(":")[0]
    try:
        return importlib.import_module(f"rpnprep.model_settings.{framework}")
    except ImportError as error:
        raise UsageError(f"{name} needs the packages torch and {framework}: {error}") from None


def config_path(name: str) -> Path:
    return Path(name.partition(":")[2]).expanduser()


def require_checkpoint(name: str, checkpoint: Path | None) -> None:
    if checkpoint is None:
        raise UsageError(f"the RPN {name} needs its trained weights: pass --set rpn.checkpoint=FILE")


def load_rpn_weights(model: Any, weights: dict[str, Any], second_stage: str) -> None:
    """The second stage is taken off the model, and its weights are passed over."""
    setattr(model, second_stage, None)
    load_weights(
        model, {name: each for name, each in weights.items() if not name.startswith(f"{second_stage}.")}
    )
