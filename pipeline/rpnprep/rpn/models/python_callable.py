"""`module:callable`: a PyTorch module, a function of arrays, or something that builds either."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rpnprep.errors import UsageError
from rpnprep.kernels import cuda
from rpnprep.ops.array_kinds import is_tensor
from rpnprep.rpn.models.checkpoints import load_weights, read_checkpoint
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.rpn.models.watching import opened_files, own_modules
from rpnprep.support.arrays import Array, DeviceArray, on_gpu, to_host

_MADE_THE_CONTEXT: set[str] = set()  # the model that did, which cannot do so again when it is reloaded


@dataclass(frozen=True)
class PythonCallable(Model):
    """`name` is the `module:callable`."""

    folders: tuple[str, ...]  # searched first, as `python -m` searches the current one
    checkpoint: Path | None

    @property
    def folder(self) -> str:
        return self.folders[0]

    def digest(self) -> str:
        module, _, attribute = self.name.partition(":")
        return f"{attribute} {files_digest(self._source_file(module), self.checkpoint)}"

    def load(self, device: str) -> Network:
        sys.path[:] = [*self.folders, *(each for each in sys.path if each not in self.folders)]
        importlib.invalidate_caches()
        had_context = cuda.has_context()
        tf32 = self.settings.precision == "tf32"
        with (
            _imported_afresh(self.name.partition(":")[0].partition(".")[0], self.folders),
            opened_files() as opened,
        ):
            model = pkgutil.resolve_name(self.name)
            if not _is_module(model) and _takes_nothing(model):
                model = model()

        def forward(batch: Any) -> Outputs:
            result = model(batch)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise UsageError(f"{self.name} must return (scores, deltas), not a {type(result).__name__}")
            by_level = [each if isinstance(each, tuple | list) else [each] for each in result]
            levels = zip(*by_level, strict=True)
            return [(_array(scores, device), _array(deltas, device)) for scores, deltas in levels]

        if not _is_module(model):
            return FunctionNetwork(self.name, forward, tf32, had_context)
        from rpnprep.rpn.models.pytorch import TorchNetwork

        if (
            self.checkpoint and self.checkpoint.resolve() not in opened
        ):  # or it has loaded them in its own way
            load_weights(model, read_checkpoint(self.checkpoint))
        return TorchNetwork(model, forward, device, tf32)

    def _source_file(self, module: str) -> Path:
        """Found without importing the module or its packages, which may take seconds."""
        importlib.invalidate_caches()
        top, *rest = module.split(".")
        spec = PathFinder.find_spec(top, [*self.folders, *sys.path])
        if spec is None and top != "__main__":  # a worker's __main__ is Ray's
            spec = find_spec(top)
        for part in rest:
            folders = list(spec.submodule_search_locations or ()) if spec else []
            spec = PathFinder.find_spec(part, folders)
        if not (spec and spec.has_location and spec.origin):
            raise UsageError(f"rpn.source: no module {module!r} is installed or in {self.folder}")
        return Path(spec.origin)


class FunctionNetwork(Network):
    """A function picks its own device. It is on a GPU if its outputs are, or if it made a CUDA context."""

    def __init__(self, name: str, forward: Callable[[Array], Outputs], tf32: bool, had_context: bool) -> None:
        self._forward = forward
        self._tf32 = tf32
        self._had_context = had_context
        self._name = name
        self._seen = False

    def __call__(self, batch: Array) -> Outputs:
        with ExitStack() as stack:
            if "torch" in sys.modules:
                from rpnprep.rpn.models.pytorch import precision

                stack.enter_context(precision(self._tf32))
            outputs = self._forward(batch)
        if not self._seen:  # a later context may be the kernels'
            on_device = any(on_gpu(scores) for scores, _ in outputs)
            if not self._had_context and cuda.has_context():
                _MADE_THE_CONTEXT.add(self._name)
            self._seen = True
            self.on_gpu = on_device or self._name in _MADE_THE_CONTEXT
        return outputs

    def gpu_obstacle(self) -> str:
        return "" if self.on_gpu or self._had_context else "the function does not use a GPU"


@contextmanager
def _imported_afresh(package: str, folders: tuple[str, ...]) -> Iterator[None]:
    """Set aside the modules that this process has of this package or these folders, which may be outdated."""
    inside = tuple(f"{folder}/" for folder in folders)
    aside = {
        name: sys.modules.pop(name)
        for name, file in own_modules().items()
        if name.partition(".")[0] == package or file.startswith(inside)
    }
    try:
        yield
    finally:
        for name, module in aside.items():
            sys.modules.setdefault(name, module)


def _is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _takes_nothing(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def _array(output: Any, device: str) -> DeviceArray:
    if is_tensor(output):
        from rpnprep.rpn.models.pytorch import hand_over

        return hand_over(output, device)
    # Copied, because a function may fill the same buffer for the next picture.
    return (output if device == "cuda" and on_gpu(output) else to_host(output)).copy()
