"""`rpnprep download`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rpnprep.cli.console import say


def download(
    name: Annotated[Literal["voc"], Argument(help="The data set.")],
    to: Annotated[Path, Option(metavar="DIR", help="Where to unpack it.")] = Path("data"),
) -> None:
    """Fetch and unpack the official VOC 2007 and 2012 archives."""
    from rpnprep.datasets.download import download_voc

    say(f"The data is in {download_voc(to)}")
