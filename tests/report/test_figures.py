"""The other figures against plain loops over the records, and the findings that they lead to."""

from collections import Counter

import numpy as np
import pytest

import rpnprep
from rpnprep.errors import UsageError
from tests.datasets.builders import thing, write, xml
from tests.report.outputs import CLASSIC, DIFFICULT, figures, run_with_maps
from tests.running import run


def reported_records(out, side=None):
    reader = rpnprep.open(out)
    side = side or reader.job.image.short_sides[-1]
    return reader.job, [record for record in reader if not record.flipped and record.short_side == side]


def test_each_object_counts_once_with_its_outcome(crowds):
    for side in rpnprep.open(crowds).job.image.short_sides:
        (job, records), report = reported_records(crowds, side), figures(crowds, "--short-side", side)
        outcomes, best = Counter(), []
        for record in records:
            row, overlaps = record.row("anchor_targets"), record.overlaps()
            for gt in np.flatnonzero(~record.gt_difficult | (job.boxes.difficult == "keep")):
                ious = overlaps[row["fg_index"][row["fg_gt"] == gt], gt]
                outcomes[
                    "by_threshold" if any(ious >= 0.7) else "by_best_anchor" if len(ious) else "unmatched"
                ] += 1
                best.append(row["gt_best_iou"][gt])

        overall = report["overall"]
        assert (report["images"], overall["objects"], len(outcomes)) == (10, len(best), 3)
        assert report["masked_objects"] == sum(len(record.gt_boxes) for record in records) - len(best)
        assert {name: round(overall[name] * len(best)) for name in outcomes} == outcomes
        assert overall["poor_fit"] == np.mean(np.array(best) < 0.5)
        assert overall["best_iou"][2] == pytest.approx(np.median(best))
        for groups in report["by_size"], report["by_class"]:
            assert sum(group["objects"] for group in groups) == len(best)


def test_foreground_by_shape_and_image(crowds):
    (job, records), report = reported_records(crowds), figures(crowds)
    anchors = [record.anchors()[record.anchor_labels() == 1] for record in records]
    sides = np.concatenate(anchors)[:, 2:] - np.concatenate(anchors)[:, :2] + job.boxes.inclusive
    for shape in report["shapes"]:
        assert (
            shape["foreground"]
            == np.isclose(sides, (shape["width"], shape["height"]), atol=0.01).all(1).sum()
        )
        assert (shape["usable"] == 1) == (job.anchor_targets.border == "off")
    assert report["median_foreground"] == np.median([len(each) for each in anchors])
    assert report["images_without_foreground"] == sum(not len(each) for each in anchors)


def test_target_moments(crowds):
    (_, records), report = reported_records(crowds), figures(crowds)
    rois = [record.roi_sample() for record in records if record.has_proposals]
    deltas = {
        "anchors": [record.anchor_targets().deltas[record.anchor_labels() == 1] for record in records],
        "rois": [sample.deltas[sample.labels > 0] for sample in rois],
    }
    for name, parts in deltas.items():
        values, stated = np.concatenate(parts, dtype=np.float64), report["deltas"][name]
        assert stated["count"] == len(values)
        assert (stated["mean"], stated["deviation"]) == (
            pytest.approx(values.mean(0)),
            pytest.approx(values.std(0)),
        )


def findings(tmp_path, *images, settings=None, size=(800, 600), runner=run):
    files = {f"Annotations/{number}.xml": xml(things, size=size) for number, things in enumerate(images)}
    runner(write(tmp_path / "data", files), tmp_path / "out", settings or {})
    report = figures(tmp_path / "out")
    return {finding["kind"]: f"{finding['fact']} {finding['advice']}" for finding in report["findings"]}


FITTING, TINY = thing(box=(201, 201, 456, 456)), thing("ant", (601, 101, 620, 120))


def test_anchors_that_fit_give_no_finding(tmp_path):
    assert findings(tmp_path, FITTING + thing(box=(1, 1, 3, 3), extra=DIFFICULT)) == {}


def test_small_objects_and_their_class_are_pointed_out(tmp_path):
    found = findings(tmp_path, *[TINY] * 50, *[FITTING] * 150, settings={"image.flip": False})
    assert list(found) == ["poor_fit", "weak_classes", "idle_shapes"]
    assert "50 objects (25.0%). 100% of them are too small" in found["poor_fit"]
    assert "ant (100%)" in found["weak_classes"]
    assert "7 of the 9 anchor shapes: 184 x 96," in found["idle_shapes"]


@pytest.mark.parametrize(
    ("things", "settings", "cause"),
    [
        (thing(box=(1, 1, 4, 4)), {}, "no usable anchor touches the object (1)"),
        (TINY, {"anchor_targets.best_anchor_min_iou": 0.3}, "below the IoU of 0.3"),
        (TINY, {"anchor_targets.best_anchor": False}, "below the IoU of 0.7"),
        (FITTING * 2, {}, "regress to a neighbour"),
    ],
)
def test_why_an_object_is_unmatched(tmp_path, things, settings, cause):
    assert cause in findings(tmp_path, things, settings=settings)["unmatched"]


def test_images_that_teach_nothing(tmp_path):
    found = findings(tmp_path, "", "<broken", size=(1000, 60))
    assert list(found) == ["rejections", "no_objects", "no_usable_anchor"]


def test_objects_under_the_proposals_least_size(tmp_path):
    settings = CLASSIC | {"proposals.min_size": 60}
    found = findings(tmp_path, TINY, settings=settings, runner=run_with_maps)
    assert "100% of them are thinner than `proposals.min_size`" in found["missed"]


def test_the_suggested_roi_weights_normalise_the_targets(tmp_path):
    settings, images = CLASSIC | {"roi_targets.coder_weights": [1, 1, 1, 1]}, [FITTING] * 30
    advice = findings(tmp_path, *images, settings=settings, runner=run_with_maps)["off_scale"]
    settings["roi_targets.coder_weights"] = advice.split("[")[1].split("]")[0].split(", ")
    assert "off_scale" not in findings(tmp_path, *images, settings=settings, runner=run_with_maps)
    assert figures(tmp_path / "out")["deltas"]["rois"]["deviation"] == pytest.approx([1] * 4, abs=0.01)


def test_a_short_side_that_is_not_stored(crowds):
    with pytest.raises(UsageError, match="77 is not stored"):
        figures(crowds, "--short-side", 77)


@pytest.mark.full
def test_voc_trainval(shared, tmp_path):
    run(shared / "data/VOC2007", tmp_path / "out", {"data.split": "trainval"})
    report = figures(tmp_path / "out")
    assert (report["images"], report["overall"]["objects"]) == (5011, 12608)
    assert report["findings"][0]["kind"] == "poor_fit"
    assert "too small" in report["findings"][0]["advice"]


def test_accepted_rejections_are_not_named(tmp_path):
    found = findings(
        tmp_path, FITTING, "<broken", thing(box=(9, 1, 1, 9)), settings={"data.accept": ["malformed"]}
    )
    assert found["rejections"].startswith("1 rejection left images or their proposals out (inverted_box).")
