"""The report as one HTML file, with no scripts and nothing fetched from elsewhere."""

from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from rpnprep.reader import Reader
from rpnprep.report import charts, comparison, gallery
from rpnprep.report.figures import Figures, trained
from rpnprep.report.findings import Finding
from rpnprep.report.objects import GOOD_IOU
from rpnprep.report.statistics import Statistics
from rpnprep.store.saving import SIGNATURE
from rpnprep.support.wording import counted


def render_page(
    statistics: Statistics, figures: Figures, findings: Sequence[Finding], reader: Reader
) -> bytes:
    objects = trained(statistics)
    threshold = statistics.job.anchor_targets.fg_threshold
    drawn = {
        "foreground": charts.foreground_histogram(np.array([image.fg for image in statistics.images], int))
    }
    if len(objects):
        drawn["ious"] = charts.iou_histogram(objects["best_iou"], threshold)
        drawn["sizes"] = charts.size_map(objects, figures.shapes, threshold)
    if figures.proposals:
        drawn["by_count"] = charts.recall_by_count(figures.proposals)
        drawn["by_iou"] = charts.recall_by_iou(figures.proposals)

    return _render(
        "page.html",
        title=figures.output,
        job=statistics.job,
        figures=figures,
        findings=findings,
        charts=drawn,
        good_iou=GOOD_IOU,
        worst_for_anchors=gallery.worst_for_anchors(statistics, reader),
        worst_for_proposals=gallery.worst_for_proposals(statistics, reader),
    )


def render_comparison(outputs: Sequence[Figures], findings: Sequence[Sequence[Finding]]) -> bytes:
    found = {each.output: each.proposals for each in outputs if each.proposals}
    return _render(
        "comparison.html",
        title=f"{len(outputs)} outputs compared",
        outputs=outputs,
        findings=findings,
        caveat=comparison.caveat(outputs),
        rows=comparison.compare(outputs),
        classes=comparison.compare_classes(outputs),
        charts=charts.recalls_compared(found) if found else {},
    )


def _render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": "{:,.0f}".format, "percent": "{:.1%}".format, "counted": counted}
    page = templates.get_template(template).render(signature=SIGNATURE, **values)
    return page.encode(errors="backslashreplace")
