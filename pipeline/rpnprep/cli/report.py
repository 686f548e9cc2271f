"""`rpnprep report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rpnprep import api
from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.support.wording import counted

if TYPE_CHECKING:
    from rpnprep.config import Job
    from rpnprep.report.figures import Figures
    from rpnprep.report.findings import Finding


def report(
    out: options.OutputName,
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: report-NAME.html.")] = None,
    short_side: options.ShortSide = None,
    data: options.DataRoot = None,
    as_json: options.Json = False,
) -> None:
    """Say how well the anchors and proposals fit the objects, and write one HTML page."""
    from rpnprep.report.writing import write_report

    reader = api.open(out, data)
    page, findings, figures = write_report(reader, to, short_side)
    if as_json:
        emit({"page": str(page), "findings": findings} | vars(figures))
    else:
        _summarize(figures, findings, reader.job)
        say(f"Wrote {page}")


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
    problems = (f"{counted(group.count, group.action)} ({group.kind})" for group in figures.problems)
    say(f"Problems: {', '.join(problems) or 'none'}")
