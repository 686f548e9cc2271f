"""`rpnprep export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rpnprep import api
from rpnprep.cli import options
from rpnprep.cli.console import say
from rpnprep.support.wording import counted


def export(
    out: options.OutputName,
    format: Annotated[Literal["detectron2", "mmdet", "coco"], Option(help="Whose proposal file to write.")],
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: proposals-FORMAT.pkl or .json.")] = None,
    short_side: options.ShortSide = None,
    data: options.DataRoot = None,
) -> None:
    """Write the proposals as Detectron2's or MMDetection's proposal file, or as COCO results."""
    result = api.export(out, format, to, short_side=short_side, data=data)
    say(f"Wrote the proposals of {counted(result.images, 'image')} to {result.file}")
    if result.empty:
        empty = counted(result.empty, "image")
        say(f"{empty} had been rejected, and got an empty list; see the problems table")
    if result.left_out:
        say(f"Left out {counted(result.left_out, 'image')} with no picture's name to be keyed by")
