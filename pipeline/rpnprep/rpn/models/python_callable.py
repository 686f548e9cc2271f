"""`module:callable`: a PyTorch module, a function of arrays, or something that builds either."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rpnprep.errors import UsageError
from rpnprep.kernels import cuda, to_host
from rpnprep.kernels.interface import Array, DeviceArray
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest

_MADE_THE_CONTEXT: set[str] = set()  # the model that did, which cannot do so again when it is reloaded


@dataclass(frozen=True)
class PythonCallable(Model):
    """`name` is the `module:callable`."""

    folder: str  # the user's current one, which is searched first, as `python -m` would
    checkpoint: Path | None

    def digest(self) -> str:
        module, _, attribute = self.name.partition(":")
        return f"{attribute} {files_digest(self._source_file(module), self.checkpoint)}"

    def load(self, device: str) -> Network:
        self._extend_path()
        had_context, tf32 = cuda.has_context(), self.settings.precision == "tf32"
        model = pkgutil.resolve_name(self.name)
        if not _is_torch(model, "nn.Module") and _takes_nothing(model):
            model = model()

        def forward(batch: Any) -> Outputs:
            result = model(batch)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise UsageError(f"{self.name} must return (scores, deltas), not a {type(result).__name__}")
            by_level = [each if isinstance(each, tuple | list) else [each] for each in result]
            levels = zip(*by_level, strict=True)
            return [(_array(scores, device), _array(deltas, device)) for scores, deltas in levels]

        if not _is_torch(model, "nn.Module"):
            return FunctionNetwork(self.name, forward, tf32, had_context)
        from rpnprep.rpn.models.pytorch import TorchNetwork, load_weights, read_checkpoint

        if self.checkpoint:
            load_weights(model, read_checkpoint(self.checkpoint))
        return TorchNetwork(model, forward, device, tf32)

    def _extend_path(self) -> None:
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)

    def _source_file(self, module: str) -> Path:
        """Found without importing the module or its packages, which may take seconds."""
        self._extend_path()
        top, *rest = module.split(".")
        spec = find_spec(top) if top != "__main__" else None  # a worker's __main__ is Ray's
        for part in rest:
            folders = list(spec.submodule_search_locations or ()) if spec else []
            spec = PathFinder.find_spec(part, folders)
        if not (spec and spec.has_location and spec.origin):
            raise UsageError(f"rpn.source: no module {module!r} is installed or in {self.folder}")
        return Path(spec.origin)


class FunctionNetwork(Network):
    """A function picks its own device. It is on a GPU if its outputs are, or if it made a CUDA context."""

    def __init__(self, name: str, forward: Callable[[Array], Outputs], tf32: bool, had_context: bool) -> None:
        self._forward, self._tf32, self._had_context = forward, tf32, had_context
        self._name, self._seen = name, False

    def __call__(self, batch: Array) -> Outputs:
        with ExitStack() as stack:
            if "torch" in sys.modules:
                from rpnprep.rpn.models.pytorch import precision

                stack.enter_context(precision(self._tf32))
            outputs = self._forward(batch)
        if not self._seen:  # a later context may be the kernels'
            on_device = any(hasattr(scores, "__cuda_array_interface__") for scores, _ in outputs)
            if not self._had_context and cuda.has_context():
                _MADE_THE_CONTEXT.add(self._name)
            self._seen, self.on_gpu = True, on_device or self._name in _MADE_THE_CONTEXT
        return outputs

    def gpu_obstacle(self) -> str:
        return "" if self.on_gpu or self._had_context else "the function does not use a GPU"


def _is_torch(value: object, kind: str) -> bool:
    return "torch" in sys.modules and isinstance(value, pkgutil.resolve_name(f"torch:{kind}"))


def _takes_nothing(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def _array(output: Any, device: str) -> DeviceArray:
    if _is_torch(output, "Tensor"):
        from rpnprep.rpn.models.pytorch import hand_over

        return hand_over(output, device)
    # Copied, because a function may fill the same buffer for the next picture.
    on_gpu = device == "cuda" and hasattr(output, "__cuda_array_interface__")
    return (output if on_gpu else to_host(output)).copy()
