"""`rpnprep report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rpnprep import api
from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.support.wording import counted

if TYPE_CHECKING:
    from rpnprep.config import Job
    from rpnprep.report.figures import Figures
    from rpnprep.report.findings import Finding


def report(
    outs: Annotated[
        list[str], Argument(metavar="OUT...", help="An output's folder or URI, or several to compare.")
    ],
    to: Annotated[Path | None, Option(metavar="FILE", help="Default: report-NAME.html.")] = None,
    short_side: options.ShortSide = None,
    data: options.DataRoot = None,
    as_json: options.Json = False,
) -> None:
    """Say how well the anchors and proposals fit the objects, or compare outputs, and write one HTML page."""
    from rpnprep.report.writing import write_report

    readers = [api.open(out, data) for out in outs]
    page, findings, figures = write_report(readers, to, short_side)
    if as_json:
        each = [{"findings": own} | vars(numbers) for own, numbers in zip(findings, figures, strict=True)]
        return emit({"page": str(page)} | ({"outputs": each} if len(each) > 1 else each[0]))
    if len(readers) > 1:
        _compare(figures, findings)
    else:
        _summarize(figures[0], findings[0], readers[0].job)
    return say(f"Wrote {page}")


def _compare(outputs: list["Figures"], findings: list[list["Finding"]]) -> None:
    from rpnprep.report.comparison import caveat, compare

    for each, own in zip(outputs, findings, strict=True):
        say(f"{each.output}: {each.data}; {f'RPN: {each.rpn}' if each.rpn else 'anchor targets only'}")
        _list(own)
    say()
    _table([["", *(each.output for each in outputs)], *([row.name, *row.cells] for row in compare(outputs))])
    if warning := caveat(outputs):
        say(warning)


def _list(findings: list["Finding"]) -> None:
    for number, finding in enumerate(findings, 1):
        say(f"{number}. {finding.fact}")
        say(f"   {finding.advice}")


def _table(rows: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    for name, *cells in rows:
        say(name.ljust(first) + "".join(map(str.rjust, cells, widths)))


def _summarize(figures: "Figures", findings: list["Finding"], job: "Job") -> None:
    overall, found = figures.overall, figures.proposals
    difficult = f", besides {figures.masked_objects:,} difficult" if figures.masked_objects else ""
    say(
        f"{figures.output}: {counted(figures.images, 'image')} and "
        f"{counted(overall.objects if overall else 0, 'object')}{difficult}; "
        f"unflipped, at short side {figures.short_side}"
    )
    _list(findings)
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
    if coco := figures.coco_recall:
        rows = (
            [f"  {size}", f"{coco.objects[size]:,}", *(f"{share:.3f}" for share in shares)]
            for size, shares in coco.average_recall.items()
            if shares
        )
        _table([["COCO's average recall", "objects", *(f"AR@{count}" for count in coco.counts)], *rows])
    problems = (f"{counted(group.count, group.action)} ({group.kind})" for group in figures.problems)
    say(f"Problems: {', '.join(problems) or 'none'}")
