"""Both devices give the same bits, wherever CUDA's inputs are and however they are laid out."""

import numpy as np
import pytest

from rpnprep.config import make_job
from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import GroundTruth, LevelMaps
from rpnprep.ops import Rules
from rpnprep.ops.grids import level_shapes, make_grids
from rpnprep.ops.maps import check_maps
from rpnprep.presets import preset_names
from rpnprep.support.arrays import to_host
from rpnprep.support.ragged import offsets_of
from tests import scenes

F = np.float32


def bounds(sizes):
    return np.column_stack([sizes[:, ::-1] - 1, np.full(len(sizes), 4)]).astype(F)


def same(operation, on_cpu, on_cuda=None):
    expected = getattr(kernels_for("cpu"), operation)(*on_cpu)
    got = getattr(kernels_for("cuda"), operation)(*(on_cuda or on_cpu))
    pairs = zip(expected, got, strict=True) if isinstance(expected, tuple) else [(expected, to_host(got))]
    for wanted, array in pairs:
        assert (array.dtype, array.shape) == (wanted.dtype, wanted.shape)
        assert array.tobytes() == wanted.tobytes()
    return expected


def test_strided_and_misaligned_device_arrays(cupy):
    rng, coder = np.random.default_rng(12), Rules(make_job()).roi_coder
    dets = np.hstack([scenes.clustered_boxes(rng, 300, (300, 400)), rng.random((300, 1), F)])
    boxes, deltas = dets[:, :4].copy(), rng.normal(0, 9, (300, 4)).astype(F)
    strided = cupy.asarray(dets)
    misaligned = cupy.asarray(np.append(F(0), boxes))[1:].reshape(-1, 4)
    rest = None, 0.5, 1.0, 300
    same("nms", (dets[::2, :4], dets[::2, 4], *rest), (strided[::2, :4], strided[::2, 4], *rest))
    same("overlaps", (boxes, boxes, F(1)), (misaligned, boxes, F(1)))
    same("encode", (boxes, boxes[::-1].copy(), coder), (misaligned, strided[::-1, :4], coder))
    same("decode", (boxes, deltas, coder), (boxes, cupy.asarray(deltas), coder))


def test_objects_and_rois_on_the_device(cupy):
    rng, job, sizes = np.random.default_rng(13), make_job(), np.array([[400, 500], [600, 350], [500, 500]])
    objects = scenes.random_objects(rng, sizes)
    on_device = GroundTruth(*map(cupy.asarray, objects))
    grids, settings = make_grids(Rules(job), sizes), (Rules(job).anchor_rule, Rules(job).anchor_coder)
    assert len(same("match_anchors", (grids, objects, *settings), (grids, on_device, *settings)).fg_index)
    rois, offsets, rule = (
        scenes.random_boxes(rng, 900, (400, 350)),
        offsets_of([600, 0, 300]),
        Rules(job).roi_rule,
    )
    same(
        "match_rois",
        (rois, offsets, objects, rule),
        (cupy.asarray(rois), cupy.asarray(offsets), on_device, rule),
    )


@pytest.mark.parametrize("preset", preset_names())
def test_full_size_maps_on_the_device_the_host_or_both(cupy, preset):
    rng, job, sizes = (
        np.random.default_rng(14),
        make_job({"preset": preset}),
        np.array([[600, 800], [410, 300]]),
    )
    grids = make_grids(Rules(job), sizes)
    shapes = [level_shapes(grids, image) for image in range(2)]
    outputs = [scenes.random_outputs(rng, each, job.rpn) for each in shapes]
    on_host = [check_maps(*each, job.rpn)[0] for each in zip(outputs, shapes, strict=True)]
    first, second = (
        check_maps([tuple(map(cupy.asarray, level)) for level in image], each, job.rpn)[0]
        for image, each in zip(outputs, shapes, strict=True)
    )
    mixed = [LevelMaps(host.scores, device.deltas) for host, device in zip(on_host[1], second, strict=True)]
    settings = (
        bounds(sizes),
        Rules(job).proposal_rule,
        Rules(job).anchor_coder,
    )
    assert len(same("propose", (grids, on_host, *settings), (grids, [first, mixed], *settings)).boxes) > 1000


@pytest.mark.full
@pytest.mark.parametrize(("preset", "folder"), [("tffrcnn", "tffrcnn"), ("torchvision", "fpn")])
def test_a_trained_rpns_maps(cupy, shared, preset, folder):
    job, files = make_job({"preset": preset}), sorted((shared / "data/rpn-maps" / folder).glob("*.npz"))[:8]
    axes = slice(1, 3) if job.rpn.layout == "nhwc" else slice(2, 4)
    levels = range(len(job.anchors.strides))
    outputs = [[(npz[f"scores_{n}"], npz[f"deltas_{n}"]) for n in levels] for npz in map(np.load, files)]
    cells = np.array([[scores.shape[axes] for scores, _ in image] for image in outputs])
    sizes = cells[:, 0] * job.anchors.strides[0]
    grids = make_grids(Rules(job), sizes)
    maps = [check_maps(image, level_shapes(grids, n), job.rpn)[0] for n, image in enumerate(outputs)]
    proposals = same(
        "propose", (grids, maps, bounds(sizes), Rules(job).proposal_rule, Rules(job).anchor_coder)
    )
    assert len(proposals.boxes) > 8000


def test_maps_on_the_device_are_used_in_place(cupy):
    from rpnprep.kernels.cuda.maps import locate

    scores, deltas = cupy.zeros((6, 10), F).T[:, 3:], cupy.zeros((3, 4, 10), F).transpose(2, 0, 1)
    table = locate([[LevelMaps(scores, deltas)]], planes=None).table
    assert table.tolist() == [[scores.data.ptr, 1, 10, deltas.data.ptr, 1, 40, 10]]


def in_packed_records(array):
    records = np.zeros(array.shape, [("flag", np.int8), ("value", F)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "Fortran's order": np.asfortranarray,
    "backwards": lambda array: np.flip(np.flip(array).copy()),
    "with gaps": lambda array: np.stack([array, -array, array], axis=1)[:, 2],
    "one cell for all": lambda array: np.broadcast_to(array[:1], array.shape),
    "unaligned": lambda array: np.frombuffer(b"." + array.tobytes(), F, offset=1).reshape(array.shape),
    "in packed records": in_packed_records,
}


@pytest.mark.parametrize(("piece", "part"), [(1, 1), (5000, 30_000), (10**9, 10**9)])
def test_host_maps_of_any_layout_go_up_in_pieces_and_are_worked_on_in_parts(cupy, monkeypatch, piece, part):
    from rpnprep.kernels.cuda import maps, staging

    monkeypatch.setattr(staging, "PIECE_BYTES", piece)
    monkeypatch.setattr(maps, "PART_BYTES", part)
    rng, job = np.random.default_rng(17), make_job({"anchors.strides": [16, 64]})
    sizes = np.array(
        [[50, 200], *rng.integers(64, 200, (len(LAYOUTS) - 1, 2))]
    )  # the first has no coarse cell
    grids, plain, laid_out = make_grids(Rules(job), sizes), [], []
    for image, layout in enumerate(LAYOUTS.values()):
        shapes = level_shapes(grids, image)
        levels = check_maps(scenes.random_outputs(rng, shapes, job.rpn), shapes, job.rpn)[0]
        laid_out.append([LevelMaps(*map(layout, level)) for level in levels])
        plain.append([LevelMaps(*map(np.array, level)) for level in laid_out[-1]])
    rest = (
        bounds(sizes),
        Rules(job).proposal_rule,
        Rules(job).anchor_coder,
    )
    assert np.diff(same("propose", (grids, plain, *rest), (grids, laid_out, *rest)).offsets).all()


@pytest.mark.parametrize("preset", ["tffrcnn", "mmdet"])
def test_3000_objects_in_one_image(cupy, preset):
    rng, job, sizes = np.random.default_rng(15), make_job({"preset": preset}), np.array([[480, 640]])
    boxes, areas = (scenes.random_boxes(rng, count, sizes[0]) for count in (3000, 2))
    objects = GroundTruth(boxes, rng.random(3000) < 0.01, offsets_of([3000]), areas, offsets_of([2]))
    matches = same(
        "match_anchors",
        (make_grids(Rules(job), sizes), objects, Rules(job).anchor_rule, Rules(job).anchor_coder),
    )
    assert len(matches.fg_index) > 500


def test_grids_with_fewer_blocks_than_items(cupy, monkeypatch):
    from rpnprep.kernels.cuda import launch

    monkeypatch.setattr(launch, "MAX_GRID_Y", 1)
    rng = np.random.default_rng(16)
    boxes = scenes.clustered_boxes(rng, 4500, (300, 400), clusters=50)
    same("nms", (boxes, rng.random(4500, F), None, 0.5, 0.0, 4500))
    same("overlaps", (boxes, boxes[:3], F(0)))
