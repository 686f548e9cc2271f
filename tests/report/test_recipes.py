"""Run docs/recipes.md as written, and hold its answers against the report's."""

import re
from pathlib import Path

import pytest

from tests.report.outputs import figures

PAGE = Path(__file__).parents[2] / "docs/recipes.md"


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_recipes_agree_with_the_report(crowds):
    Path("out").mkdir()
    Path("out/voc-sample").symlink_to(crowds)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(block, names)

    report, reader = figures(crowds), names["reader"]
    assert len(names["sought"]) == report["proposals"]["objects"]
    assert 1 - len(names["missed"]) / len(names["sought"]) == pytest.approx(
        report["proposals"]["shared_recall"]
    )
    assert names["moments"].loc["mean"].tolist() == pytest.approx(
        report["deltas"]["anchors"]["mean"], abs=1e-5
    )
    assert names["rois_by_class"].drop("background").sum() == report["deltas"]["rois"]["count"]
    assert names["starved"].num_fg.iloc[0] == 0
    assert set(names["rejected"].image_id) == {"003"}
    assert names["iou_by_size"]["count"].sum() == len(names["objects"])

    record, top = reader.get("001", short_side=192), names["top"]
    boxes = top.loc[top.image_id == "001", ["x1", "y1", "x2", "y2"]].to_numpy()
    assert boxes * record.scale == pytest.approx(record.proposals()[0][:10], abs=1e-3)
    if (
        reader.job.boxes.difficult != "keep"
    ):  # else the report counts difficult objects, and the recipes don't
        assert names["poor_by_class"].to_dict() == {
            each["name"]: each["poor_fit"] for each in report["by_class"]
        }
        assert len(names["unmatched"]) / len(names["objects"]) == report["overall"]["unmatched"]
