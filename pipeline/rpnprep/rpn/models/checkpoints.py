"""Read the weights out of a trainer's checkpoint, without running any code from it."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rpnprep.errors import UsageError

# All that tensors and arrays are made of, besides torch's storages and types.
ALLOWED = {
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct"},
    "numpy._core.multiarray": {"_reconstruct"},
    "numpy.core.numeric": {"_frombuffer"},
    "numpy._core.numeric": {"_frombuffer"},
    "torch._utils": {"_rebuild_tensor_v2", "_rebuild_parameter"},
}


class _Inert:
    """Stands in for any other class or function, such as those of a trainer's logs and arguments."""

    def _nothing(self, *arguments: Any, **options: Any) -> None:
        pass

    __init__ = __setstate__ = __setitem__ = append = extend = _nothing  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_storage = module == "torch" and name.isidentifier() and name.endswith("Storage")
        return super().find_class(module, name) if is_storage or name in ALLOWED.get(module, ()) else _Inert


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A state dict, alone or in a trainer's checkpoint, from torch, safetensors or Detectron2's zoo."""
    import torch

    try:
        saved = _read(path)
        weights = saved.get("model") or saved.get("state_dict") or saved
        # DataParallel adds the prefix.
        return {name.removeprefix("module."): torch.as_tensor(each) for name, each in weights.items()}
    except Exception as error:  # pickle, zipfile and torch each have their own types
        kind = type(error).__name__
        raise UsageError(f"rpn.checkpoint: {path} is not a state dict that loads safely ({kind})") from None


def _read(path: Path) -> Any:
    import safetensors.torch
    import torch

    def load(file: Any, **options: Any) -> Any:
        return _Unpickler(file, **options).load()

    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    with open(path, "rb") as file:
        if path.suffix == ".pkl":
            return load(file, encoding="latin1")
        if zipfile.is_zipfile(file) and any(
            name.endswith("/constants.pkl") for name in zipfile.ZipFile(file).namelist()
        ):
            raise ValueError("TorchScript is code")
        file.seek(0)
        restricted = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=load)
        return torch.load(file, "cpu", restricted, weights_only=False)


def load_weights(module: Any, weights: dict[str, Any]) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"rpn.checkpoint does not fit the model: {cause:.400}") from None
