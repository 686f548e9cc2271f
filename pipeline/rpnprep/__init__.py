"""Faster R-CNN's geometry, precomputed.

`run` writes an output, and `open` reads one. `status`, `check`, `fit`, `verify` and `export` are the commands
of the same names. `ops` computes the same targets online, and `layers` does so with TFFRCNN's signatures.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rpnprep import errors
from rpnprep.api import check, export, fit, open, run, status, verify
from rpnprep.version import __version__

if TYPE_CHECKING:
    from rpnprep import layers, ops

__all__ = [
    "__version__",
    "check",
    "errors",
    "export",
    "fit",
    "layers",
    "open",
    "ops",
    "run",
    "status",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("layers", "ops"):
        return importlib.import_module(f"rpnprep.{name}")
    raise AttributeError(f"module 'rpnprep' has no attribute {name!r}")
