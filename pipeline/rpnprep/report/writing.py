"""Write an output's report as one HTML page, or one of its images as a PNG."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.errors import UsageError
from rpnprep.reader import Reader, Record
from rpnprep.report.drawing import backdrop, draw_sheet
from rpnprep.report.figures import Figures, make_figures
from rpnprep.report.findings import Finding, make_findings
from rpnprep.report.page import render_comparison, render_page
from rpnprep.report.panels import variant_panels
from rpnprep.report.statistics import Statistics
from rpnprep.store.saving import check_destination, encode_png, safe_name, save


class Report(NamedTuple):
    page: Path
    findings: list[list[Finding]]  # for each output
    figures: list[Figures]


class Sheet(NamedTuple):
    file: Path
    record: Record
    why_blank: str | None  # why the boxes are not drawn on the picture, if they are not


def write_report(readers: Sequence[Reader], to: Path | None, short_side: int | None) -> Report:
    """Of one output, or of several side by side."""
    names = "-vs-".join(Path(reader.location.root).name for reader in readers)
    file = to or Path(f"report-{safe_name(names)}.html")
    check_destination(file)
    sides = [reader.job.image.stored_side(short_side) for reader in readers]
    figures, findings = [], []
    for reader, side in zip(readers, sides, strict=True):
        statistics = Statistics(reader, side)
        figures.append(make_figures(statistics))
        findings.append(make_findings(statistics, figures[-1]))
    if len(readers) > 1:
        save(render_comparison(figures, findings), file)
    else:
        save(render_page(statistics, figures[0], findings[0], reader), file)
    return Report(file, findings, figures)


def write_sheet(
    reader: Reader,
    image_id: str,
    flipped: bool,
    short_side: int | None,
    to: Path | None,
    *,
    top: int,
    epoch: int,
    size: int,
) -> Sheet:
    """With the `top` proposals and `epoch`'s RoIs, in panels whose longer side is `size`."""
    if to and to.suffix.lower() != ".png":
        raise UsageError(f"--to: the picture is a PNG, so {to} must end in .png")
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
    return Sheet(file, record, why_blank)
