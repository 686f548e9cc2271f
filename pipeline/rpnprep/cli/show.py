"""`rpnprep show`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rpnprep.cli import options
from rpnprep.cli.console import say
from rpnprep.cli.report import DataRoot, ShortSide
from rpnprep.errors import UsageError

if TYPE_CHECKING:
    from rpnprep.reader import Reader, Record

OBJECTS_LISTED = 20


def show(
    out: options.OutputName,
    image_id: Annotated[str, Argument(metavar="IMAGE_ID", help="As in the tables, such as 000005.")],
    flipped: Annotated[bool, Option("--flipped", help="The mirrored variant.")] = False,
    short_side: ShortSide = None,
    top: Annotated[int, Option(metavar="N", min=1, help="How many proposals to draw.")] = 20,
    epoch: Annotated[int, Option(metavar="N", min=0, help="Whose draw of RoIs.")] = 0,
    size: Annotated[int, Option(metavar="PIXELS", min=64, max=4096, help="A panel's longer side.")] = 640,
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: show-IMAGE_ID.png.")] = None,
    data: DataRoot = None,
) -> None:
    """Draw one image's objects, foreground anchors, top proposals and sampled RoIs as a PNG."""
    from rpnprep.reader import Reader
    from rpnprep.report.drawing import backdrop, draw_sheet
    from rpnprep.report.panels import variant_panels
    from rpnprep.saving import encode_png, safe_name, save

    if to and to.suffix.lower() != ".png":
        raise UsageError(f"--to: the picture is a PNG, so {to} must end in .png")
    reader = Reader(out, data)
    if flipped and not reader.job.image.flip:
        raise UsageError("--flipped: this output was made with image.flip = false")
    try:
        record = reader.get(image_id, flipped, reader.job.image.stored_side(short_side))
    except KeyError:
        example = f"; its first is {reader[0].image_id!r}" if len(reader) else ""
        raise UsageError(f"the output has no image {image_id!r}, or it was rejected{example}") from None

    variant = (f"-{short_side}" if short_side else "") + ("-flipped" if flipped else "")
    file = to or Path(f"show-{safe_name(image_id)}{variant}.png")
    picture, why_blank = backdrop(record, size)
    panels = variant_panels(record, reader.job, reader.classes, top, epoch)
    save(encode_png(draw_sheet(picture, record, panels, reader.job.boxes.inclusive)), file)
    _list_objects(record, reader)
    if why_blank:
        say(f"The boxes are on a blank background: {why_blank}")
    if "proposals" in reader.tables and not record.has_proposals:
        say("This variant has no proposals; the problems table says why")
    say(f"Wrote {file}")


def _list_objects(record: "Record", reader: "Reader") -> None:
    """The worst fitted first."""
    from rpnprep.report.panels import OUTCOMES, object_outcomes

    best, outcomes = record.row("anchor_targets")["gt_best_iou"], object_outcomes(record, reader.job)
    for gt in best.argsort(kind="stable")[:OBJECTS_LISTED]:
        fit = f"{OUTCOMES[outcomes[gt]][0]}, best anchor IoU {best[gt]:.2f}"
        if record.has_proposals:
            fit += f", best proposal IoU {record.row('proposals')['gt_best_iou'][gt]:.2f}"
        say(f"gt {gt}, {reader.classes[record.gt_class[gt] - 1]}: {fit}")
    if len(best) > OBJECTS_LISTED:
        say(f"and {len(best) - OBJECTS_LISTED:,} more")
