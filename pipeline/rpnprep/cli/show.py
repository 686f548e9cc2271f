"""`rpnprep show`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rpnprep import api
from rpnprep.cli import options
from rpnprep.cli.console import say

if TYPE_CHECKING:
    from rpnprep.reader import Reader, Record

OBJECTS_LISTED = 20


def show(
    out: options.OutputName,
    image_id: Annotated[str, Argument(metavar="IMAGE_ID", help="As in the tables, such as 000005.")],
    flipped: Annotated[bool, Option("--flipped", help="The mirrored variant.")] = False,
    short_side: options.ShortSide = None,
    top: Annotated[int, Option(metavar="N", min=1, help="How many proposals to draw.")] = 20,
    epoch: Annotated[int, Option(metavar="N", min=0, help="Whose sample of RoIs.")] = 0,
    size: Annotated[int, Option(metavar="PIXELS", min=64, max=4096, help="A panel's longer side.")] = 640,
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: show-IMAGE_ID.png.")] = None,
    data: options.DataRoot = None,
) -> None:
    """Draw one image's objects, foreground anchors, top proposals and sampled RoIs as a PNG."""
    from rpnprep.report.writing import write_sheet

    reader = api.open(out, data)
    file, record, why_blank = write_sheet(
        reader, image_id, flipped, short_side, to, top=top, epoch=epoch, size=size
    )
    _list_objects(record, reader)
    if why_blank:
        say(f"The boxes are on a blank background: {why_blank}")
    if "proposals" in reader.tables and not record.has_proposals:
        say("This variant has no proposals; the problems table says why")
    say(f"Wrote {file}")


def _list_objects(record: "Record", reader: "Reader") -> None:
    """The worst fitted first."""
    from rpnprep.report.panels import OUTCOMES, object_outcomes

    best = record.row("anchor_targets")["gt_best_iou"]
    outcomes = object_outcomes(record, reader.job)
    for gt in best.argsort(kind="stable")[:OBJECTS_LISTED]:
        fit = f"{OUTCOMES[outcomes[gt]][0]}, best anchor IoU {best[gt]:.2f}"
        if record.has_proposals:
            fit += f", best proposal IoU {record.row('proposals')['gt_best_iou'][gt]:.2f}"
        say(f"gt {gt}, {reader.classes[record.gt_class[gt] - 1]}: {fit}")
    if len(best) > OBJECTS_LISTED:
        say(f"and {len(best) - OBJECTS_LISTED:,} more")
