"""Faster R-CNN's geometry, precomputed: `rpnprep.open` reads an output, `rpnprep.layers` computes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import os

    from rpnprep.reader import Reader

__version__ = "0.1.0"


def open(location: str | os.PathLike[str]) -> Reader:
    """Open a finished output, given as a folder or an object-store URI."""
    from rpnprep.reader import Reader

    return Reader(location)


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("rpnprep.layers")
    raise AttributeError(f"module 'rpnprep' has no attribute {name!r}")
