"""Records as a padded batch."""

import numpy as np
import pytest

import rpnprep
from rpnprep import ops
from rpnprep.reader import collate
from tests.running import run


@pytest.mark.parametrize(("preset", "rpn"), [("torchvision", None), ("mmdet", "none"), ("tffrcnn", "none")])
def test_a_batch_of_mixed_sizes_has_the_targets_of_its_canvas(tmp_path, preset, rpn):
    run(
        None,
        tmp_path,
        {
            "preset": preset,
            "rpn.source": rpn,
            "image.short_sides": 200,
            "image.flip": False,
            "rpn": {"channels": "bgr", "mean": [1, 2, 3], "std": [2, 2, 2]},
            "proposals.train_post_nms": 20,
        },
    )
    reader = rpnprep.open(tmp_path)
    records = [reader.for_epoch(3)[position] for position in range(6)]
    batch = collate(records)
    assert len(set(batch.image_sizes)) > 1
    canvas = batch.pictures.shape[2:]
    labels = ops.anchor_targets(
        batch.boxes, batch.image_sizes, reader.rules, difficult=batch.difficult
    ).labels()
    assert labels.shape[1] == len(ops.anchors(canvas, reader.rules))
    for number, record in enumerate(records):
        height, width = batch.image_sizes[number]
        expected = np.zeros((*canvas, 3))
        expected[:height, :width] = (record.image()[..., ::-1] - np.array([1, 2, 3])) / 2
        np.testing.assert_array_equal(batch.pictures[number].transpose(1, 2, 0), expected)
        sample = batch.anchors[number]
        np.testing.assert_array_equal(sample.labels, labels[number, sample.index])
        np.testing.assert_array_equal(sample.index, record.anchor_sample(3, canvas=canvas).index)
        if rpn is None:
            np.testing.assert_array_equal(batch.proposals[number], record.proposals()[0])
            np.testing.assert_array_equal(batch.rois[number].rois, record.roi_sample(3).rois)
    assert (batch.rois[0] is None) == (rpn == "none")
    assert collate(records, canvas=(512, 640)).pictures.shape == (6, 3, 512, 640)
    with pytest.raises(ValueError, match="canvas"):
        collate(records, canvas=(64, 64))
