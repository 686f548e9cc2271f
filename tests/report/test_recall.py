"""The recall figures against a calculation that shares nothing with the report but the Parquet files."""

import numpy as np
import pytest

import rpnprep
from rpnprep.report import recall
from tests.report.outputs import figures
from tests.running import run, stacked, table
from tests.scenes import clustered_boxes

IOUS = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]


def iou(a, b, extra):
    width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    shared = max(width, 0) * max(height, 0)
    areas = [(box[2] - box[0] + extra) * (box[3] - box[1] + extra) for box in (a, b)]
    return shared / (sum(areas) - shared)


def iou_matrix(objects, proposals, extra):
    ious = [[iou(box, other, extra) for other in proposals.tolist()] for box in objects.tolist()]
    return np.array(ious).reshape(len(objects), len(proposals))


def paired(matrix):
    """Take the best pair, strike out its row and column, and repeat."""
    matrix, ious = matrix.copy(), np.zeros(len(matrix))
    for _ in range(min(matrix.shape)):
        row, column = np.unravel_index(matrix.argmax(), matrix.shape)
        ious[row] = matrix[row, column]
        matrix[row, :] = matrix[:, column] = -1
    return ious


def check_recall(out):
    report, reader = figures(out), rpnprep.open(out)
    rows = table(out, "images").merge(table(out, "proposals"))
    rows = rows[~rows.flipped & (rows.short_side == rows.short_side.max())]
    matrices, classes = [], []
    for row in rows.itertuples():
        objects = stacked(row, "gt_x1", "gt_y1", "gt_x2", "gt_y2")[~row.gt_difficult]
        matrices.append(iou_matrix(objects, stacked(row, "x1", "y1", "x2", "y2"), reader.job.boxes.inclusive))
        classes += [reader.classes[label - 1] for label in row.gt_class[~row.gt_difficult]]

    found = report["proposals"]
    assert (found["images"], found["objects"], found["ious"]) == (len(rows), len(classes), IOUS)
    assert found["counts"][-1] == rows.x1.map(len).max()
    for count, shares, average in zip(found["counts"], found["recall"], found["average_recall"], strict=True):
        ious = np.concatenate([paired(matrix[:, :count]) for matrix in matrices])
        assert shares == [np.mean(ious >= threshold) for threshold in IOUS]
        assert average == pytest.approx(np.mean(shares))
    for group in report["by_class"]:
        own = ious[np.array(classes) == group["name"]]
        assert group["recall"] == (np.mean(own >= 0.5) if len(own) else None)
        assert group["average_recall"] == (pytest.approx(np.mean(own[:, None] >= IOUS)) if len(own) else None)
    assert found["shared_recall"] == np.mean(np.concatenate([each.max(axis=1) for each in matrices]) >= 0.5)
    return found


def test_recall_equals_the_slow_calculation(crowds):
    found = check_recall(crowds)
    assert found["images"] == 9
    assert 0 < found["average_recall"][-1] < found["recall"][-1][0]


@pytest.mark.parametrize("seed", range(10))
def test_pairing_where_objects_compete_and_tie(seed, monkeypatch):
    monkeypatch.setattr(recall, "MATRIX_CELLS", 100)
    boxes = np.rint(clustered_boxes(np.random.default_rng(seed), 60, (40, 40), clusters=2))
    objects, proposals = boxes[:25], boxes[25:]
    pairs = recall.close_pairs([(np.arange(25), objects, proposals)], np.float64(1))
    for count in 1, 7, 35:
        expected = paired(iou_matrix(objects, proposals[:count], 1)).astype(np.float32)
        assert (
            recall.paired_ious(pairs, count, 25).tolist() == np.where(expected >= 0.5, expected, 0).tolist()
        )


def test_one_proposal_finds_one_of_two_equal_objects():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 10]])
    pairs = recall.close_pairs([(np.arange(2), boxes, np.float32([[0, 0, 10, 7]]))], np.float32(0))
    assert recall.count_found(recall.paired_ious(pairs, 1, 2)).tolist() == [1] * 5 + [0] * 5


@pytest.mark.full
def test_recall_of_a_trained_rpn_on_voc(shared, tmp_path):
    settings = {"data.split": "maps", "rpn.source": str(shared / "data/rpn-maps/tffrcnn")}
    run(shared / "data/VOC2007", tmp_path / "out", settings)
    assert check_recall(tmp_path / "out")["recall"][-1][0] > 0.95
