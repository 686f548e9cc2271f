"""The loop from stored RoIs to a detector, on a third of the images of `benchmarks.accuracy`."""

import pytest

pytestmark = pytest.mark.full


def test_a_head_from_stored_targets_is_as_accurate_as_one_from_torchvisions(torch, shared, tmp_path):
    from benchmarks.accuracy import compare

    source, data = shared / "data/VOC2007", tmp_path / "VOC2007"
    (data / "ImageSets/Main").mkdir(parents=True)
    for folder in "Annotations", "JPEGImages":
        (data / folder).symlink_to(source / folder)
    splits = {"train_images": 800, "val_images": 200}
    for split, count in splits.items():
        ids = (source / f"ImageSets/Main/{split}.txt").read_text().split()
        (data / f"ImageSets/Main/{split}.txt").write_text("\n".join(ids[:count]))
    precision = dict(compare(data, tuple(splits), tmp_path, epochs=2, seeds=1))
    print(precision)
    assert precision["stored"] > 0.25
    assert precision["stored"] == pytest.approx(precision["torchvision"], abs=0.06)
