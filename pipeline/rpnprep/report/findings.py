"""The few things in a report that call for action, the most pressing first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rpnprep.config.advice import advice_on_recall
from rpnprep.config.proposal_file import box_format
from rpnprep.datasets.problems import count_unaccepted
from rpnprep.report.figures import FEW_OBJECTS, Figures, Group, object_sizes, trained
from rpnprep.report.objects import GOOD_IOU, MatchedBy
from rpnprep.report.statistics import Statistics
from rpnprep.store.columns import DELTAS
from rpnprep.support.wording import counted

MOST_FINDINGS = 5
FEW = 0.01  # a smaller share of the objects is in the tables, but is no finding
MANY = 0.05
IDLE = 0.05  # of an even share of the foreground
OFF_SCALE = 2  # how far a normalised deviation may be from 1, as a factor


class Finding(NamedTuple):
    kind: str
    fact: str
    advice: str


def make_findings(statistics: Statistics, figures: Figures) -> list[Finding]:
    checks = (
        *(_rejections, _no_objects, _no_anchors, _poor_recall, _poor_fit, _missed),
        *(_unmatched, _weak_classes, _idle_shapes, _off_scale),
    )
    return [finding for check in checks for finding in check(statistics, figures)][:MOST_FINDINGS]


def _rejections(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if unaccepted := count_unaccepted(figures.problems):
        kinds = ", ".join(group.kind for group in figures.problems if group.unaccepted)
        count = counted(unaccepted, "rejection")
        fact = f"{count} left images or their proposals out ({kinds})."
        yield Finding("rejections", fact, "`rpnprep check` lists each file and its cause.")


def _no_objects(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if figures.images and not figures.overall:
        advice = "Check `data.split`, and that the annotation files are where the format expects them."
        yield Finding("no_objects", "No image has an object to train on.", advice)


def _no_anchors(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if idle := sum(image.fg + image.bg == 0 for image in statistics.images):
        fact = f"Every anchor is ignored in {counted(idle, 'image')}, so the RPN learns nothing there."
        advice = (
            "Usually no anchor fits inside: raise `anchor_targets.border_margin`, or add a smaller anchor."
        )
        yield Finding("no_usable_anchor", fact, advice)


def _unmatched(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if not figures.overall or figures.overall.unmatched < FEW:
        return
    settings = statistics.job.anchor_targets
    best = statistics.objects["best_iou"][statistics.objects["outcome"] == MatchedBy.UNMATCHED]
    floor = max(settings.best_anchor_min_iou, settings.bg_threshold * settings.background_overrides)
    floor = floor if settings.best_anchor else settings.fg_threshold
    untouched, low = int((best == 0).sum()), int(((best > 0) & (best < floor)).sum())
    causes = {
        "no usable anchor touches the object": untouched,
        f"the best anchor is below the IoU of {floor:g} that this job requires": low,
        "the best anchors regress to a neighbour or are ignored": len(best) - untouched - low,
    }
    fact = (
        f"No foreground anchor regresses to {counted(len(best), 'object')} ({figures.overall.unmatched:.1%})."
    )
    why = "; ".join(f"{cause} ({count:,})" for cause, count in causes.items() if count)
    yield Finding("unmatched", fact, f"The RPN never learns them, since {why}. Try `rpnprep tune`.")


def _poor_fit(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if not figures.overall or figures.overall.poor_fit < MANY:
        return
    objects = trained(statistics)
    anchors = [np.sqrt(shape.width * shape.height) for shape in figures.shapes]
    sizes = object_sizes(objects[objects["best_iou"] < GOOD_IOU])
    # IoU is at most the ratio of the two areas, so these can never fit, wherever they lie.
    small = np.mean(sizes < min(anchors) * np.sqrt(GOOD_IOU))
    large = np.mean(sizes > max(anchors) / np.sqrt(GOOD_IOU))
    if small >= 0.5:
        cause = f"{small:.0%} of them are too small for the smallest anchor, of {min(anchors):.0f} pixels"
    elif large >= 0.5:
        cause = f"{large:.0%} of them are too large for the largest anchor, of {max(anchors):.0f} pixels"
    else:
        cause = f"{1 - small - large:.0%} of them fall between the anchors' shapes or cells"
    share = f"{counted(len(sizes), 'object')} ({figures.overall.poor_fit:.1%})"
    advice = f"{cause}. `rpnprep tune` searches for anchors that fit."
    yield Finding("poor_fit", f"No anchor reaches IoU {GOOD_IOU} for {share}.", advice)


def _poor_recall(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    if figures.proposals and (advice := advice_on_recall(statistics.job, figures.proposals.recall[-1][0])):
        fact, remedy = advice
        yield Finding("poor_recall", fact, f"{remedy}.")


def _missed(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    missed = statistics.objects[statistics.objects["found_iou"] < GOOD_IOU]
    if not figures.proposals or len(missed) < MANY * figures.proposals.objects:
        return
    share = f"{counted(len(missed), 'object')} ({len(missed) / figures.proposals.objects:.1%})"
    if box_format(statistics.job.rpn.source or ""):
        advice = "They come from a file: give it more boxes, or loosen the filters of `proposal_file`."
    elif (thin := missed["too_thin"].mean()) >= 0.5:
        advice = f"{thin:.0%} of them are thinner than `proposals.min_size`: lower it."
    elif (poor := np.mean(missed["best_iou"] < GOOD_IOU)) >= 0.5:
        advice = f"{poor:.0%} of them lack a good anchor too: tune the anchors, then retrain the RPN."
    else:
        advice = "Most of them have a good anchor: train the RPN on this data, or keep more proposals."
    yield Finding("missed", f"The proposals miss {share} at IoU {GOOD_IOU}.", advice)


def _weak_classes(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    def is_weak(group: Group) -> bool:
        usual = figures.overall.poor_fit if figures.overall else 0
        by_chance = usual + 4 * np.sqrt(usual * (1 - usual) / group.objects)  # there may be 1,000 classes
        return group.objects >= FEW_OBJECTS and group.poor_fit >= max(2 * usual, 4 * MANY, by_chance)

    if weak := [group for group in figures.by_class if is_weak(group)]:
        names = ", ".join(f"{group.name} ({group.poor_fit:.0%})" for group in weak[:3])
        more = f", and {len(weak) - 3:,} more" if len(weak) > 3 else ""
        fact = f"Some classes lack a good anchor at least twice as often as the whole: {names}{more}."
        yield Finding("weak_classes", fact, "Look at these first if their accuracy is low.")


def _idle_shapes(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    total = sum(shape.foreground for shape in figures.shapes)
    idle = [shape for shape in figures.shapes if shape.foreground < IDLE * total / len(figures.shapes)]
    if idle and figures.overall and figures.overall.objects >= 10 * len(figures.shapes):
        names = ", ".join(f"{shape.width:.0f} x {shape.height:.0f}" for shape in idle[:4])
        count = f"{len(idle)} of the {len(figures.shapes)} anchor shapes"
        fact = f"Hardly any foreground goes to {count}: {names}{', ...' if len(idle) > 4 else '.'}"
        outside = all(shape.usable < MANY for shape in idle)
        cause = "They almost always cross the border" if outside else "Few objects are of that shape"
        yield Finding("idle_shapes", fact, f"{cause}. `rpnprep tune` puts them to use.")


def _off_scale(statistics: Statistics, figures: Figures) -> Iterator[Finding]:
    rois = figures.deltas.get("rois")
    if not rois or rois.count < 10 * FEW_OBJECTS or not min(rois.deviation):
        return
    spread = dict(zip(DELTAS, rois.deviation, strict=True))
    if off := [f"{name} {value:.2f}" for name, value in spread.items() if max(value, 1 / value) > OFF_SCALE]:
        weights = ", ".join(f"{each:.3g}" for each in np.divide(rois.weights, rois.deviation))
        fact = f"The deviation of the RoI targets is far from 1: {', '.join(off)}."
        yield Finding("off_scale", fact, f"`roi_targets.coder_weights = [{weights}]` would make each 1.")
