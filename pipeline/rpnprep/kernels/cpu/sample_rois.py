"""Sample each image's training RoIs from its labelled candidates."""

from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.random import choose
from rpnprep.kernels.interface import BACKGROUND, FOREGROUND
from rpnprep.kernels.jit import add, as_int, bit_set, kernel, lowest_bit, unsigned
from rpnprep.support.arrays import Array


class Scratch(NamedTuple):
    pool: Array  # the candidates with the label being sampled, counted within the image
    picks: Array  # bit set over the pool
    sampled: Array  # bit set over the image's candidates


@kernel
def _sample(
    labels: Array,
    runs: Array,
    seeds: Array,
    size: int,
    quota: int,
    mixed: bool,
    scratch: Scratch,
    out: Array,
    ends: Array,
) -> None:
    pool, picks, sampled = scratch
    count = 0
    for image in range(len(seeds)):
        first = labels[runs[0, image] : runs[0, image + 1]]
        second = labels[runs[1, image] : runs[1, image + 1]]
        taken = as_int(0)
        for label, most in ((FOREGROUND, quota), (BACKGROUND, size)):
            total = as_int(0)
            for row in range(len(first)):
                pool[unsigned(total)] = row
                total += first[row] == label
            for row in range(len(second)):
                pool[unsigned(total)] = len(first) + row
                total += second[row] == label
            wanted = min(total, most - taken)
            choose(seeds[image], taken, total, wanted, picks)
            taken += wanted
            for word in range(total // 64 + 1):
                while picks[word]:
                    add(sampled, pool[unsigned(64 * word + lowest_bit(picks[word]))])
                    picks[word] &= picks[word] - 1
            if mixed and label == FOREGROUND:
                continue
            for word in range(len(sampled)):
                while sampled[word]:
                    row = 64 * word + lowest_bit(sampled[word])
                    sampled[word] &= sampled[word] - 1
                    out[unsigned(count)] = (
                        runs[0, image] + row if row < len(first) else runs[1, image] + row - len(first)
                    )
                    count += 1
        ends[image + 1] = count


def sample_rois(
    labels: Array, runs: Array, seeds: Array, size: int, quota: int, mixed: bool
) -> tuple[Array, Array]:
    """Up to `quota` foreground candidates, then background up to `size`, uniformly and without repeats.

    `runs` is two rows of offsets into `labels`: an image's candidates are its first run, then its second.
    Returns positions in `labels`, foreground first unless `mixed`, and their offsets.
    """
    most = int((runs[:, 1:] - runs[:, :-1]).sum(axis=0).max(initial=0))
    scratch = Scratch(np.empty(most, np.int64), bit_set(most), bit_set(most))
    out = np.empty(len(seeds) * min(size, most), np.int64)
    ends = np.zeros(len(seeds) + 1, np.int64)
    _sample(labels, runs, seeds, size, quota, mixed, scratch, out, ends)
    return out[: ends[-1]], ends
