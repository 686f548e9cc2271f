import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpnprep.config import make_job
from rpnprep.kernels.cpu.random import uniform
from rpnprep.kernels.cpu.sample_rois import sample_rois
from rpnprep.kernels.interface import AnchorMatches
from rpnprep.ops import Rules
from rpnprep.ops.anchor_targets import sample_anchors
from rpnprep.ops.grids import list_inside, make_grids
from rpnprep.stages.seeds import pick_variant, variant_seeds
from rpnprep.support.ragged import offsets_of

JOB = make_job()


def anchor_sample(fg, ignored, samples=1, size=(600, 800)):
    """Samples from the same pools: the first `fg` inside anchors, and the next `ignored`."""
    grids = make_grids(Rules(JOB), np.array([size] * samples))
    inside = np.sort(list_inside(grids, 0)[0]).astype(np.int32)
    lists = inside[:fg], inside[fg : fg + ignored]
    fg_index, ignore_index = (np.tile(own, samples) for own in lists)
    fg_offsets, ignore_offsets = (offsets_of([len(own)] * samples) for own in lists)
    matches = AnchorMatches(fg_index, None, None, None, fg_offsets, ignore_index, ignore_offsets, None)
    seeds = variant_seeds(0, [(str(n), False, 600) for n in range(samples)], 0, "anchors")
    return sample_anchors(grids, matches, seeds, Rules(JOB)), lists[0], inside[fg + ignored :]


def test_the_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its stream for seed 1234567
    values = uniform(np.full(3, 1234567, np.uint64), np.arange(3))
    assert (values * 2**24).tolist() == [value >> 40 for value in published]


def test_samples_are_pinned_because_they_are_part_of_the_format():
    assert variant_seeds(7, [("000005", True, 600)], 3, "anchors").tolist() == [4444716323510565716]
    sample = anchor_sample(200, 50)[0]
    assert (sample.indices[:3].tolist(), sample.indices[-3:].tolist(), int(sample.indices.sum())) == (
        [1422, 1431, 1440],
        [15222, 15399, 15687],
        1448444,
    )
    labels = (np.arange(1000) % 3 - 1).astype(np.int8)
    sampled, _ = sample_rois(labels, np.array([[0, 990], [990, 1000]]), np.uint64([5]), 300, 90, False)
    assert (sampled[:3].tolist(), int(sampled.sum())) == ([2, 41, 56], 150768)
    assert [pick_variant(0, "a", epoch, 4) for epoch in range(8)] == [2, 3, 3, 3, 3, 3, 0, 1]


def test_200_foreground_candidates_give_128_and_128():
    assert np.bincount(anchor_sample(200, 0)[0].labels).tolist() == [128, 128]


@given(st.integers(0, 300), st.sampled_from([0, 600, 5500, 5640, 6000]))
def test_an_anchor_sample_is_sorted_within_its_pools_and_as_full_as_can_be(fg, ignored):
    (indices, labels, _), fg_pool, bg_pool = anchor_sample(fg, ignored)
    assert (np.diff(indices) > 0).all()
    assert np.isin(indices[labels == 1], fg_pool).all()
    assert np.isin(indices[labels == 0], bg_pool).all()
    assert ((labels == 1).sum(), (labels == 0).sum()) == (min(fg, 128), min(len(bg_pool), 256 - min(fg, 128)))


def test_every_anchor_is_equally_likely():
    sample, *pools = anchor_sample(300, 100, samples=2000, size=(400, 420))
    counts = np.bincount(sample.indices, minlength=10_000)
    for pool in pools:
        chance = 128 / len(pool)
        deviations = (counts[pool] - 2000 * chance) / np.sqrt(2000 * chance * (1 - chance))
        assert np.abs(deviations).max() < 5
        assert deviations.std() == pytest.approx(1, abs=0.15)


@given(st.lists(st.integers(-1, 1), max_size=60), st.sampled_from(["fg_first", "candidate"]), st.booleans())
def test_a_roi_sample(listed, order, prepend):
    labels, cut = np.array(listed, np.int8), len(listed) * 3 // 4
    runs = np.array([[0, cut], [cut, len(labels)]][:: -1 if prepend else 1])
    sampled, _ = sample_rois(labels, runs, np.uint64([1]), 12, 3, order == "candidate")
    fg = min(listed.count(1), 3)
    assert sorted(labels[sampled], reverse=True) == [1] * fg + [0] * min(listed.count(0), 12 - fg)
    places = [(order == "fg_first" and not labels[n], prepend and n < cut, n) for n in sampled.tolist()]
    assert places == sorted(set(places))
