"""Draw each image's training RoIs from its labelled candidates."""

from typing import NamedTuple

import numpy as np

from rpnprep.config.layers import RoiTargets
from rpnprep.kernels.interface import BACKGROUND, FOREGROUND, Array
from rpnprep.kernels.jit import add, as_int, at, bit_set, kernel, lowest_bit
from rpnprep.sampling.generator import choose


class Scratch(NamedTuple):
    pool: Array  # the candidates with the label being drawn, counted within the image
    picks: Array  # bit set over the pool
    drawn: Array  # bit set over the image's candidates


@kernel
def _draw(
    labels: Array,
    runs: Array,
    keys: Array,
    size: int,
    quota: int,
    mixed: bool,
    scratch: Scratch,
    out: Array,
    ends: Array,
) -> None:
    """An image's candidates are two runs of `labels`, given by the two rows of offsets in `runs`."""
    pool, picks, drawn = scratch
    count = 0
    for image in range(len(keys)):
        first, second = (
            labels[runs[0, image] : runs[0, image + 1]],
            labels[runs[1, image] : runs[1, image + 1]],
        )
        taken = as_int(0)
        for label, most in ((FOREGROUND, quota), (BACKGROUND, size)):
            total = as_int(0)
            for row in range(len(first)):
                pool[at(total)] = row
                total += first[row] == label
            for row in range(len(second)):
                pool[at(total)] = len(first) + row
                total += second[row] == label
            wanted = min(total, most - taken)
            choose(keys[image], taken, total, wanted, picks)
            taken += wanted
            for word in range(total // 64 + 1):
                while picks[word]:
                    add(drawn, pool[at(64 * word + lowest_bit(picks[word]))])
                    picks[word] &= picks[word] - 1
            if mixed and label == FOREGROUND:
                continue
            for word in range(len(drawn)):
                while drawn[word]:
                    row = 64 * word + lowest_bit(drawn[word])
                    drawn[word] &= drawn[word] - 1
                    out[at(count)] = (
                        runs[0, image] + row if row < len(first) else runs[1, image] + row - len(first)
                    )
                    count += 1
        ends[image + 1] = count


def draw_rois(
    labels: Array, proposals: Array, added: Array, keys: Array, settings: RoiTargets
) -> tuple[Array, Array]:
    """Up to the quota of foreground, then background up to the batch size, uniformly and without repeats.

    `proposals` and `added` are offsets into `labels`. Returns positions in `labels`, and their offsets.
    """
    runs = np.array([added, proposals] if settings.add_objects == "prepend" else [proposals, added])
    most = int((runs[:, 1:] - runs[:, :-1]).sum(axis=0).max(initial=0))
    scratch = Scratch(np.empty(most, np.int64), bit_set(most), bit_set(most))
    out, ends = (
        np.empty(len(keys) * min(settings.batch_size, most), np.int64),
        np.zeros(len(keys) + 1, np.int64),
    )
    _draw(
        labels,
        runs,
        keys,
        settings.batch_size,
        settings.fg_quota,
        settings.order == "candidate",
        scratch,
        out,
        ends,
    )
    return out[: ends[-1]], ends
