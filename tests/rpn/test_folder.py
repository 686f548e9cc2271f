"""A bad map costs its own variant's proposals and RoIs, and nothing else."""

import numpy as np
import pytest

import rpnprep
from rpnprep.store.location import Location
from rpnprep.store.verify import find_faults
from tests.running import results, table
from tests.workspace import Workspace


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def changed(**edits):
    def spoil(file):
        arrays = dict(np.load(file))
        arrays |= {name: edit(arrays.get(name)) for name, edit in edits.items()}
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})

    return spoil


def halves(scores):
    return scores.reshape(*scores.shape[:3], 9, 2).swapaxes(3, 4).reshape(scores.shape)


@pytest.mark.parametrize(
    ("spoil", "kind", "saying"),
    [
        (lambda file: file.unlink(), "missing_map", "does not exist"),
        (lambda file: file.write_bytes(file.read_bytes()[:900]), "bad_map", "not a usable .npz"),
        (
            lambda file: file.write_bytes(file.read_bytes()[:900] + b"\0" * 8 + file.read_bytes()[908:]),
            "bad_map",
            "CRC",
        ),
        (changed(scores_0=lambda _: np.array([Trap()])), "bad_map", "pickle"),
        (changed(deltas_0=lambda _: None), "bad_map", "no deltas_0"),
        (
            changed(scores_0=lambda a: np.pad(a, [(0, 0), (0, 1), (0, 1), (0, 0)])),
            "map_shape",
            "anchors.grid",
        ),
        (changed(deltas_0=lambda a: a[..., :12]), "map_shape", "anchors.scales"),
        (changed(scores_0=lambda a: a.transpose(0, 3, 1, 2)), "map_shape", "rpn.layout"),
        (changed(scores_1=lambda _: [1.0], deltas_1=lambda _: [1.0]), "map_shape", "2 levels"),
        (changed(scores_0=lambda a: a * 9 - 4), "map_layout", "logits"),
        (changed(scores_0=halves), "map_layout", 'rpn.scores = "halves"'),
        (changed(scores_0=lambda a: a / 2), "map_layout", "softmax"),
        (changed(scores_0=lambda a: np.where(a == a.max(), np.nan, a)), "map_not_finite", "scores_0"),
        (
            changed(deltas_0=lambda a: np.where(a == a.max(), np.float64(1e300), a)),
            "map_not_finite",
            "deltas_0",
        ),
        (changed(deltas_0=lambda a: a.astype(int)), "map_dtype", "int64"),
    ],
)
def test_a_bad_map(tmp_path, cli, spoil, kind, saying):
    space = Workspace(tmp_path, images=2)
    spoil(space.maps / "0010.flipped.npz")
    status, text = cli("run", *space.arguments("--device", "cpu"))
    assert (status, "0010.flipped.npz" in text, saying in text) == (1, True, True), text
    (problem,) = table(space.out, "problems").query("action == 'rejection'").itertuples()
    assert (problem.kind, problem.stage, problem.flipped, problem.short_side) == (kind, "proposals", True, 96)
    assert [len(table(space.out, name)) for name in ("anchor_targets", "proposals", "roi_targets")] == [
        4,
        3,
        3,
    ]
    assert [record.has_proposals for record in rpnprep.open(space.out)] == [True, True, True, False]
    assert find_faults(Location(space.out)) == []


@pytest.mark.parametrize(
    "save_as",
    [lambda a: a.astype(np.float16), lambda a: a.astype(">f8"), np.asfortranarray, lambda a: a[0]],
    ids=["float16", "big-endian float64", "Fortran order", "no batch axis"],
)
def test_maps_saved_another_way_give_the_same(tmp_path, save_as):
    space = Workspace(tmp_path, images=1, settings={"image.flip": False})
    arrays = {
        name: array.astype(np.float16).astype(np.float32)
        for name, array in np.load(space.maps / "0000.npz").items()
    }
    np.savez(space.maps / "0000.npz", **arrays)
    space.run()
    expected = results(space.out)
    np.savez_compressed(space.maps / "0000.npz", **{name: save_as(array) for name, array in arrays.items()})
    space.run()
    assert results(space.out) == expected
    assert len(expected["proposals"]) == 1
