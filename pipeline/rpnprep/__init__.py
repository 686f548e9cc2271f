"""Faster R-CNN's geometry, precomputed: `rpnprep.open` reads an output, `rpnprep.layers` computes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import os

    from rpnprep.reader import Reader

__version__ = "0.2.0"


def open(location: str | os.PathLike[str], data_root: str | os.PathLike[str] | None = None) -> Reader:
    """Open a finished output, in a folder or an object store. `data_root` is where its data set now is."""
    from rpnprep.reader import Reader

    return Reader(location, data_root)


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("rpnprep.layers")
    raise AttributeError(f"module 'rpnprep' has no attribute {name!r}")
