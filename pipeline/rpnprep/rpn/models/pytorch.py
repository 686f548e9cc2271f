"""Run a PyTorch module, and hand its outputs over on the device where they are."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from rpnprep.ops.array_kinds import from_torch
from rpnprep.rpn.models.model import Network, Outputs
from rpnprep.support.arrays import Array, DeviceArray


class TorchNetwork(Network):
    """`forward` runs `module` on a batch of tensors, and returns scores and deltas for each level."""

    def __init__(self, module: Any, forward: Callable[[Any], Outputs], device: str, tf32: bool) -> None:
        self.on_gpu = device == "cuda" and not self.gpu_obstacle()
        self._forward = forward
        self._tf32 = tf32
        self._place = "cuda" if self.on_gpu else "cpu"
        module.to(self._place).eval()

    def __call__(self, batch: Array) -> Outputs:
        with torch.no_grad(), one_thread(), precision(self._tf32):
            return self._forward(torch.from_numpy(batch).to(self._place))

    def gpu_obstacle(self) -> str:
        return (
            "" if torch.cuda.is_available() else f"PyTorch {torch.__version__} finds no GPU that it can use"
        )


@contextmanager
def one_thread() -> Iterator[None]:
    """PyTorch picks other routines for one thread than for several, and they round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def precision(tf32: bool) -> Iterator[None]:
    """Left to itself, PyTorch runs a GPU's convolutions in TF32, and a model may ask that of products too."""
    cudnn = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    changes: list[tuple[Any, str, Any, Any]]
    try:
        changes = [(each, "allow_tf32", each.allow_tf32, tf32) for each in (cudnn, matmul)]
    except RuntimeError:  # the model has used the switches of PyTorch 2.9, which cannot be mixed with those
        wanted = "tf32" if tf32 else "ieee"
        changes = [(each, "fp32_precision", each.fp32_precision, wanted) for each in (cudnn.conv, matmul)]
    with ExitStack() as stack:
        for owner, switch, usual, value in changes:
            if value != usual:
                stack.callback(setattr, owner, switch, usual)
                setattr(owner, switch, value)
        yield


def hand_over(tensor: Any, device: str) -> DeviceArray:
    """A GPU's tensor becomes a CuPy array on the same card. DLPack orders the two libraries' streams.

    It is copied, because a model may fill the same buffer for the next picture.
    """
    return from_torch(tensor.detach().clone(), to_cpu=device != "cuda")
