"""`rpnprep export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rpnprep.cli import options
from rpnprep.cli.console import say
from rpnprep.cli.report import DataRoot, ShortSide
from rpnprep.wording import counted


def export(
    out: options.OutputName,
    format: Annotated[Literal["detectron2", "mmdet"], Option(help="Whose proposal file to write.")],
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: proposals-FORMAT.pkl.")] = None,
    short_side: ShortSide = None,
    data: DataRoot = None,
) -> None:
    """Write the proposals as Detectron2's or MMDetection's proposal file."""
    from rpnprep.export import export_proposals
    from rpnprep.reader import Reader

    file = to or Path(f"proposals-{format}.pkl")
    images, empty, left_out = export_proposals(Reader(out, data), format, file, short_side)
    say(f"Wrote the proposals of {counted(images, 'image')} to {file}")
    if empty:
        say(f"{counted(empty, 'image')} had been rejected, and got an empty list; see the problems table")
    if left_out:
        say(f"Left out {counted(left_out, 'image')} with no picture's name to be keyed by")
