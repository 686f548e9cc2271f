"""One module per format. Each is imported on first use, and its parsing library with it.

VOC and KITTI keep a file per image. They share `layout.py`, which finds those files, `pairing.py`, which
gives them their pictures, and `by_name.py`, which collects their classes. The modules named `coco_*` and
`yolo_*` are parts of those formats.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from rpnprep.config import Job
from rpnprep.config.inputs import Format
from rpnprep.datasets.types import Annotation, Located


class FormatModule(Protocol):
    STATES_SIZE: bool  # an annotation gives its image's size, and so needs no picture

    def locate(self, root: Path, splits: Sequence[str], job: Job) -> Located:
        """Find `splits`, or the usual training split if there are none. Raises NoData or UsageError."""

    def parse(self, content: bytes, context: bytes) -> Annotation:
        """One image's annotation, from its file or payload and its entry's context. Raises Rejection."""


def load_format(name: Format) -> FormatModule:
    return cast(FormatModule, importlib.import_module(f"{__name__}.{name}"))
