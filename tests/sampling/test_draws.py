import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpnprep.config import make_job
from rpnprep.geometry.grids import inside_mask, make_grids
from rpnprep.ragged import offsets_of
from rpnprep.sampling.anchors import AnchorPools, draw_anchors
from rpnprep.sampling.generator import draw_keys, pick_variant, uniform
from rpnprep.sampling.rois import draw_rois

JOB = make_job()


def anchor_draws(fg, ignored, draws=1, size=(600, 800)):
    """Draws from the same pools: the first `fg` inside anchors, and the next `ignored`."""
    grids = make_grids(JOB, np.array([size] * draws))
    inside = np.flatnonzero(inside_mask(grids, 0)).astype(np.int32)
    lists = inside[:fg], inside[fg : fg + ignored]
    pools = AnchorPools(
        *(part for own in lists for part in (np.tile(own, draws), offsets_of([len(own)] * draws)))
    )
    keys = draw_keys(0, [(str(n), False, 600) for n in range(draws)], 0, "anchors")
    return draw_anchors(grids, pools, keys, JOB.anchor_targets), lists[0], inside[fg + ignored :]


def test_the_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its stream for seed 1234567
    values = uniform(np.full(3, 1234567, np.uint64), np.arange(3))
    assert (values * 2**24).tolist() == [value >> 40 for value in published]


def test_draws_are_pinned_because_they_are_part_of_the_format():
    assert draw_keys(7, [("000005", True, 600)], 3, "anchors").tolist() == [4444716323510565716]
    sample = anchor_draws(200, 50)[0]
    assert (sample.indices[:3].tolist(), sample.indices[-3:].tolist(), int(sample.indices.sum())) == (
        [1422, 1431, 1440],
        [15222, 15399, 15687],
        1448444,
    )
    labels = (np.arange(1000) % 3 - 1).astype(np.int8)
    drawn, _ = draw_rois(labels, np.array([0, 990]), np.array([990, 1000]), np.uint64([5]), JOB.roi_targets)
    assert (drawn[:3].tolist(), int(drawn.sum())) == ([2, 41, 56], 150768)
    assert [pick_variant(0, "a", epoch, 4) for epoch in range(8)] == [2, 3, 3, 3, 3, 3, 0, 1]


def test_200_foreground_candidates_give_128_and_128():
    assert np.bincount(anchor_draws(200, 0)[0].labels).tolist() == [128, 128]


@given(st.integers(0, 300), st.sampled_from([0, 600, 5500, 5640, 6000]))
def test_an_anchor_draw_is_sorted_within_its_pools_and_as_full_as_can_be(fg, ignored):
    (indices, labels, _), fg_pool, bg_pool = anchor_draws(fg, ignored)
    assert (np.diff(indices) > 0).all()
    assert np.isin(indices[labels == 1], fg_pool).all()
    assert np.isin(indices[labels == 0], bg_pool).all()
    assert ((labels == 1).sum(), (labels == 0).sum()) == (min(fg, 128), min(len(bg_pool), 256 - min(fg, 128)))


def test_every_anchor_is_equally_likely():
    sample, *pools = anchor_draws(300, 100, draws=2000, size=(400, 420))
    counts = np.bincount(sample.indices, minlength=10_000)
    for pool in pools:
        chance = 128 / len(pool)
        deviations = (counts[pool] - 2000 * chance) / np.sqrt(2000 * chance * (1 - chance))
        assert np.abs(deviations).max() < 5
        assert deviations.std() == pytest.approx(1, abs=0.15)


@given(st.lists(st.integers(-1, 1), max_size=60), st.sampled_from(["fg_first", "candidate"]), st.booleans())
def test_a_roi_draw(listed, order, prepend):
    labels, cut = np.array(listed, np.int8), len(listed) * 3 // 4
    given = {
        "batch_size": 12,
        "fg_fraction": 0.25,
        "order": order,
        "add_objects": "prepend" if prepend else "append",
    }
    offsets = np.array([0, cut]), np.array([cut, len(labels)])
    drawn, _ = draw_rois(labels, *offsets, np.uint64([1]), make_job({"roi_targets": given}).roi_targets)
    fg = min(listed.count(1), 3)
    assert sorted(labels[drawn], reverse=True) == [1] * fg + [0] * min(listed.count(0), 12 - fg)
    places = [(order == "fg_first" and not labels[n], prepend and n < cut, n) for n in drawn.tolist()]
    assert places == sorted(set(places))
