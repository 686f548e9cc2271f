"""`rpnprep report`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.wording import counted

if TYPE_CHECKING:
    from rpnprep.config import Job
    from rpnprep.report.figures import Figures
    from rpnprep.report.findings import Finding

ShortSide = Annotated[int | None, Option(metavar="N", help="Which scale. Default: the largest stored.")]
DataRoot = Annotated[str | None, Option(metavar="DIR", help="The data set, if it has moved since the run.")]


def report(
    out: options.OutputName,
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: report-NAME.html.")] = None,
    short_side: ShortSide = None,
    data: DataRoot = None,
    as_json: options.Json = False,
) -> None:
    """Say how well the anchors and proposals fit the objects, and write one HTML page."""
    from rpnprep.reader import Reader
    from rpnprep.report.figures import make_figures
    from rpnprep.report.findings import make_findings
    from rpnprep.report.page import render_page
    from rpnprep.report.survey import Survey
    from rpnprep.saving import check_destination, safe_name, save
    from rpnprep.store.location import Location
    from rpnprep.store.manifest import Manifest

    reader, location = Reader(out, data), Location(out)  # the reader refuses what is unfinished or mixed
    file = to or Path(f"report-{safe_name(Path(location.root).name)}.html")
    check_destination(file)
    survey = Survey(location, Manifest.require(location), reader.job.image.stored_side(short_side))
    figures = make_figures(survey)
    findings = make_findings(survey, figures)
    save(render_page(survey, figures, findings, reader), file)
    if as_json:
        emit({"page": str(file), "findings": [each._asdict() for each in findings]} | asdict(figures))
    else:
        _summarize(figures, findings, reader.job)
        say(f"Wrote {file}")


def _summarize(figures: "Figures", findings: list["Finding"], job: "Job") -> None:
    overall, found = figures.overall, figures.proposals
    difficult = f", besides {figures.masked_objects:,} difficult" if figures.masked_objects else ""
    say(
        f"{figures.output}: {counted(figures.images, 'image')} and "
        f"{counted(overall.objects if overall else 0, 'object')}{difficult}; "
        f"unflipped, at short side {figures.short_side}"
    )
    for number, finding in enumerate(findings, 1):
        say(f"{number}. {finding.fact}")
        say(f"   {finding.advice}")
    say("" if findings else "Nothing calls for action.")
    if overall:
        threshold = job.anchor_targets.fg_threshold
        say(
            f"Objects matched: {overall.by_threshold:.1%} by the threshold of {threshold:g}, "
            f"{overall.by_best_anchor:.1%} only by the best-anchor rule, {overall.unmatched:.1%} not at all"
        )
        say(f"Best anchor: IoU 0.5 or more for {1 - overall.poor_fit:.1%}; median {overall.best_iou[2]:.2f}")
    if found:
        say(
            f"Recall, paired one to one with up to {counted(found.counts[-1], 'proposal')}: "
            f"{found.recall[-1][0]:.3f} at IoU 0.5; average {found.average_recall[-1]:.3f}"
        )
    problems = (f"{counted(group['count'], group['action'])} ({group['kind']})" for group in figures.problems)
    say(f"Problems: {', '.join(problems) or 'none'}")
