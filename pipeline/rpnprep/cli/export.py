"""`rpnprep export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rpnprep.cli import options
from rpnprep.cli.console import say
from rpnprep.wording import counted


def export(
    out: options.OutputName,
    format: Annotated[Literal["detectron2", "mmdet"], Option(help="Whose proposal file to write.")],
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: proposals-FORMAT.pkl.")] = None,
    short_side: Annotated[int | None, Option(help="Whose proposals. Default: the largest stored.")] = None,
) -> None:
    """Write the proposals as Detectron2's or MMDetection's proposal file."""
    from rpnprep.export import export_proposals

    file = to or Path(f"proposals-{format}.pkl")
    images, empty = export_proposals(out, format, file, short_side)
    say(f"Wrote the proposals of {counted(images, 'image')} to {file}")
    if empty:
        say(f"{counted(empty, 'image')} had been rejected, and got an empty list; see the problems table")
