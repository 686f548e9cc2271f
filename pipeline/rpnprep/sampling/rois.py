"""Draw each image's training RoIs from its labelled candidates."""

import numpy as np

from rpnprep.config.layers import RoiTargets
from rpnprep.kernels.interface import BACKGROUND, FOREGROUND, Array
from rpnprep.kernels.jit import at, bit_set, kernel, lowest_bit
from rpnprep.sampling.generator import choose


@kernel
def _draw(
    labels: Array,
    offsets: Array,
    keys: Array,
    size: int,
    quota: int,
    pool: Array,
    picks: Array,
    out: Array,
    ends: Array,
) -> None:
    count = 0
    for image in range(len(keys)):
        taken = np.int64(0)
        for label, most in ((FOREGROUND, quota), (BACKGROUND, size)):
            total = np.int64(0)
            for row in range(offsets[image], offsets[image + 1]):
                pool[at(total)] = row
                total += labels[at(row)] == label
            wanted = min(total, most - taken)
            choose(keys[image], taken, total, wanted, picks)
            taken += wanted
            for word in range(total // 64 + 1):
                bits = picks[word]
                while bits:
                    out[at(count)] = pool[at(64 * word + lowest_bit(bits))]
                    bits &= bits - 1
                    count += 1
        ends[image + 1] = count


def draw_rois(labels: Array, offsets: Array, keys: Array, settings: RoiTargets) -> tuple[Array, Array]:
    """Positions in `labels`, and their offsets: up to the quota of foreground, then background."""
    most = int((offsets[1:] - offsets[:-1]).max(initial=0))
    out = np.empty(len(keys) * min(settings.batch_size, most), np.int64)
    pool, ends = np.empty(most, np.int64), np.zeros(len(keys) + 1, np.int64)
    _draw(labels, offsets, keys, settings.batch_size, settings.fg_quota, pool, bit_set(most), out, ends)
    out = out[: ends[-1]]
    if settings.order == "candidate":
        out.sort()
    return out, ends
