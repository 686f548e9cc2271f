"""NumPy, CuPy or torch in, and the same kind out. Only a library that the caller has imported is used."""

import sys
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import Kernels
from rpnprep.support.arrays import Array, DeviceArray, on_gpu, to_host

AnyArray = Any  # a NumPy array, a CuPy array or a torch tensor; as an argument, also what NumPy can read
NO_SWITCH = nullcontext()


class ArrayKind(NamedTuple):
    is_torch: bool = False
    gpu: int | None = None  # the card's number; None on the CPU

    @property
    def kernels(self) -> Kernels:
        return kernels_for("cpu" if self.gpu is None else "cuda")

    @property
    def xp(self) -> Any:
        """The module of the arrays that the kernels take."""
        if self.gpu is None:
            return np
        kernels_for("cuda")  # it says why, if CuPy cannot be had
        return sys.modules["cupy"]

    def selected(self) -> AbstractContextManager[Any]:
        """Within this, CuPy works on the caller's card."""
        return NO_SWITCH if self.gpu is None else self.xp.cuda.Device(self.gpu)

    def take(self, values: AnyArray, dtype: Any = None) -> DeviceArray:
        """A caller's array as the kernels take it. It is copied only if its type or device differs."""
        if self.gpu is None:
            return np.asarray(from_torch(values) if self.is_torch and is_tensor(values) else values, dtype)
        array = from_torch(values) if is_tensor(values) else values
        return self.xp.asarray(array if on_gpu(array) else np.asarray(array), dtype)

    def give(self, array: DeviceArray) -> AnyArray:
        """A result, from the host or the card, as the caller's kind."""
        if self.gpu is None:
            return sys.modules["torch"].from_numpy(array) if self.is_torch else array
        with self.selected():
            if not self.is_torch:
                return self.xp.asarray(array)
            torch = sys.modules["torch"]
            return torch.from_dlpack(array) if on_gpu(array) else torch.from_numpy(array).cuda(self.gpu)

    def give_each(self, values: Array, offsets: Array) -> list[AnyArray]:
        """A copy of concatenated results, as one array for each image."""
        spans = pairwise(offsets.tolist())
        if self.gpu is None:  # NumPy slices faster than torch does
            copy = values.copy()
            parts = [copy[start:stop] for start, stop in spans]
            return list(map(sys.modules["torch"].from_numpy, parts)) if self.is_torch else parts
        uploaded = self.give(values)
        return [uploaded[start:stop] for start, stop in spans]

    def scatter(self, shape: tuple[int, ...], fill: int, rows: Array, values: Array) -> AnyArray:
        """An (N, K, ...) array of `fill`, made on the device, with `values` at `rows` of its N * K."""
        with self.selected():
            xp = self.xp
            dense = xp.full(shape, fill, values.dtype) if fill else xp.zeros(shape, values.dtype)
            dense.reshape(-1, *shape[2:])[xp.asarray(rows)] = xp.asarray(values)
        return self.give(dense)


NUMPY, TORCH_ON_CPU = ArrayKind(), ArrayKind(is_torch=True)


def kind_of(*arrays: AnyArray) -> ArrayKind:
    """On a GPU if any of `arrays` is, and torch if any is a tensor."""
    kind = NUMPY
    for array in arrays:
        if type(array) is np.ndarray:
            continue
        if tensor := is_tensor(array):
            if not (array.is_cpu or array.is_cuda):
                raise ValueError(f"a tensor is on {array.device}; rpnprep computes on a CPU or a CUDA GPU")
            gpu = array.device.index if array.is_cuda else None
        else:
            gpu = array.device.id if on_gpu(array) else None
        if gpu is None and kind.gpu is None:
            kind = TORCH_ON_CPU if tensor else kind
        elif gpu is None or kind.gpu in (None, gpu):
            kind = ArrayKind(tensor or kind.is_torch, kind.gpu if gpu is None else gpu)
        else:
            raise ValueError(f"the arrays are on two GPUs, {kind.gpu} and {gpu}")
    return kind


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_torch(tensor: Any, to_cpu: bool = False) -> DeviceArray:
    """A view in NumPy, or through DLPack in CuPy, which then waits for torch's stream."""
    if (
        box_format := getattr(tensor, "format", None)
    ) and box_format.name != "XYXY":  # of torchvision's tv_tensors
        raise ValueError(f"the boxes are {box_format.name}, but must be XYXY: x1, y1, x2, y2")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype is sys.modules["torch"].bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    if to_cpu:
        return tensor.cpu().numpy()
    if not tensor.is_cuda:
        return tensor.numpy()
    import cupy

    return cupy.from_dlpack(tensor)


def to_numpy(values: AnyArray) -> Array:
    """For the small arguments that the host needs, such as sizes and ground truth."""
    if is_tensor(values):
        return from_torch(values, to_cpu=not values.is_cpu)
    return to_host(values)
