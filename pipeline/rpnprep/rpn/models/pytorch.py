"""Run a PyTorch module, and hand its outputs over on the device where they are."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from rpnprep.errors import UsageError
from rpnprep.kernels.interface import Array, DeviceArray


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A state dict, saved alone or in a trainer's checkpoint. No code in the file is run."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # torchvision's trainer saves its own
            saved = torch.load(path, "cpu", weights_only=True)
        weights = saved.get("model") or saved.get("state_dict") or saved
        return {name.removeprefix("module."): each for name, each in weights.items()}  # from DataParallel
    except Exception as error:  # pickle, zipfile and torch each have their own types
        kind = type(error).__name__
        raise UsageError(f"rpn.checkpoint: {path} is not a state dict that loads safely ({kind})") from None


def load_weights(module: Any, weights: dict[str, Any]) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"rpn.checkpoint does not fit the model: {cause:.400}") from None


def on_arrays(module: Any, device: str, forward: Callable[[Any], Any]) -> Callable[[Array], Any]:
    """`forward`, which runs `module`, made to take a NumPy batch to the device."""
    place = "cuda" if device == "cuda" and torch.cuda.is_available() else "cpu"
    module.to(place).eval()

    def call(batch: Array) -> Any:
        # PyTorch picks other convolution routines for one thread than for several, and they round
        # differently. A Ray task has one thread, so an in-process run takes one too.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.no_grad():
                return forward(torch.from_numpy(batch).to(place))
        finally:
            torch.set_num_threads(threads)

    return call


def hand_over(tensor: Any, device: str) -> DeviceArray:
    """A GPU's tensor becomes a CuPy array over the same memory. DLPack orders the two libraries' streams."""
    tensor = tensor.detach()
    if tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16
    if device == "cuda" and tensor.is_cuda:
        import cupy

        return cupy.from_dlpack(tensor)
    return tensor.cpu().numpy()
