"""One module per format. Each is imported on first use, and its parsing library with it."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from rpnprep.config.inputs import Format
from rpnprep.datasets.types import Annotation, Dataset


class FormatModule(Protocol):
    def list_images(self, root: Path, splits: Sequence[str]) -> Dataset:
        """The images of `splits`, or of the usual training split if there are none. Raises UsageError."""

    def parse(self, content: bytes, context: bytes) -> Annotation:
        """One image's annotation, from its file or payload and its entry's context. Raises Rejection."""


def load_format(name: Format) -> FormatModule:
    return cast(FormatModule, importlib.import_module(f"{__name__}.{name}"))
