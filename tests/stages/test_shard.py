import pytest

from rpnprep.kernels import kernels_for
from rpnprep.presets import preset_names
from tests.running import table, tables
from tests.workspace import Workspace


@pytest.mark.parametrize("preset", preset_names())
def test_cuda_gives_the_cpus_tables(tmp_path, cupy, preset):
    space = Workspace(tmp_path, images=3, settings={"preset": preset, "proposals.train_pre_nms": 200})
    assert space.fresh({"run.device": "cuda"}) == space.fresh()


def test_rows_do_not_depend_on_their_shard_or_neighbours(space):
    assert space.fresh({"output.shard_size": 1}) == space.fresh({"output.shard_size": 100})


def test_running_out_of_memory_shrinks_the_batch(space, monkeypatch):
    expected, kernels, sizes = space.fresh(), kernels_for("cpu"), []

    def scarce(kernel):
        def call(grids, *arguments):
            sizes.append(len(grids.planes))
            if len(grids.planes) > 3:
                raise MemoryError
            return kernel(grids, *arguments)

        return call

    for name in "match_anchors", "propose":
        monkeypatch.setattr(kernels, name, scarce(getattr(kernels, name)))
    assert space.fresh() == expected
    assert sizes[:7] == [8, 4, 2, 2, 2, 2, 8]


def test_a_shard_that_raises_fails_alone_and_is_not_tried_again(space, cli, monkeypatch):
    kernels, calls = kernels_for("cpu"), []
    propose = kernels.propose

    def faulty(*arguments):
        calls.append(1)
        return 1 / 0 if len(calls) == 2 else propose(*arguments)

    monkeypatch.setattr(kernels, "propose", faulty)
    status, text = cli("run", *space.arguments("--device", "cpu"))
    assert (status, len(calls), "shard 1 failed: ZeroDivisionError" in text, "is unfinished" in text) == (
        1,
        3,
        True,
        True,
    )
    assert "Traceback (most recent call last)" in text and ", in faulty" in text
    assert len(space.run().redone) == 1
    assert tables(space.out) == space.fresh()


def test_notes_on_images_and_objects_that_no_anchor_fits(tmp_path):
    space = Workspace(tmp_path, images=1, settings={"rpn.source": "none", "anchors.scales": 4})
    space.annotate("0000", objects=[("cat", 1, 1, 2, 2, 0)])
    for side, kind in (96, "object_without_anchor"), (30, "no_anchor_fits"):
        space.run({"image.short_sides": side, "image.flip": False})
        assert table(space.out, "problems")[["kind", "action"]].values.tolist() == [[kind, "note"]]
        assert table(space.out, "anchor_targets").num_fg.tolist() == [0]


def test_shards_of_rejected_or_empty_images(space, cli):
    for image_id in space.image_ids[:4]:
        space.annotation(image_id).write_text("")
    for image_id in space.image_ids[4:8]:
        space.annotate(image_id, objects=[])
    assert cli("run", *space.arguments())[0] == 1
    assert [len(table(space.out, name)) for name in ("images", "roi_targets")] == [16, 16]
    assert table(space.out, "roi_targets").label[0].tolist() == [0] * 24
    assert cli("verify", space.out)[0] == 0
