"""Draw each image's training anchors, without ever listing its background."""

from typing import NamedTuple

import numpy as np

from rpnprep.config.layers import Sampled
from rpnprep.kernels.cpu.windows import index_at
from rpnprep.kernels.interface import Array, Grids
from rpnprep.kernels.jit import add, as_int, at, bit_set, has, kernel, lowest_bit, step
from rpnprep.sampling.generator import below, choose


class AnchorPools(NamedTuple):
    """The two lists of `AnchorMatches` that decide a draw."""

    fg_index: Array
    fg_offsets: Array
    ignore_index: Array
    ignore_offsets: Array


class AnchorSample(NamedTuple):
    indices: Array  # int32, ascending in each image
    labels: Array  # int8: 1 foreground, 0 background
    offsets: Array


@step
def _nth_inside(planes: Array, starts: Array, rank: int) -> int:
    """The index of an anchor that passes the border rule, counting plane by plane."""
    shape = 0
    for later in range(1, len(planes)):
        shape += rank >= starts[later]
    plane = planes[at(shape)]
    within, width = np.uint32(rank - starts[at(shape)]), np.uint32(plane.col1 - plane.col0)
    row = as_int(np.uint32(within // width))
    return index_at(plane, plane.row0 + row, plane.col0 + as_int(within) - row * width)


@kernel
def _draw(
    grid: Array,
    pools: AnchorPools,
    keys: Array,
    size: int,
    quota: int,
    sets: Array,
    starts: Array,
    out: AnchorSample,
) -> None:
    listed, drawn, picks = sets[0], sets[1], sets[2]
    count = 0
    for image in range(len(keys)):
        planes, key, inside = grid[image], keys[image], 0
        for shape in range(len(planes)):
            starts[shape] = inside
            inside += (planes[shape].row1 - planes[shape].row0) * (planes[shape].col1 - planes[shape].col0)
        fg = pools.fg_index[pools.fg_offsets[image] : pools.fg_offsets[image + 1]]
        ignored = pools.ignore_index[pools.ignore_offsets[image] : pools.ignore_offsets[image + 1]]

        word = bits = 0  # the list ascends, so a word is built up without being read back
        for index in ignored:
            bits = (bits if index >> 6 == word else 0) | 1 << (index & 63)
            word = index >> 6
            listed[at(word)] = bits

        position = min(len(fg), quota)
        choose(key, as_int(0), len(fg), position, picks)
        for rank in range(len(fg)):
            add(listed, as_int(fg[rank]))
            if has(picks, rank):
                add(drawn, as_int(fg[rank]))

        # Try anchors until enough are new background. Even if all of it is wanted, that takes only
        # about inside * ln(size) tries.
        missing = min(size - position, inside - len(fg) - len(ignored))
        while missing > 0:
            index = _nth_inside(planes, starts, below(key, position, inside))
            position += 1
            if not has(listed, index) | has(drawn, index):
                add(drawn, index)
                missing -= 1

        for word in range(len(drawn)):
            bits = drawn[word]
            while bits:
                index = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                out.indices[at(count)], out.labels[at(count)] = index, has(listed, index)
                count += 1
        for word in range(len(drawn)):
            listed[word] = drawn[word] = 0
        out.offsets[image + 1] = count


def draw_anchors(grids: Grids, pools: AnchorPools, keys: Array, settings: Sampled) -> AnchorSample:
    """Up to the quota of foreground, then background up to the batch size, uniformly and without repeats."""
    most = int(grids.num_anchors.max(initial=0))
    room = len(keys) * min(settings.batch_size, most)
    out = AnchorSample(np.empty(room, np.int32), np.empty(room, np.int8), np.zeros(len(keys) + 1, np.int64))
    starts = np.empty(len(grids.base), np.int64)
    _draw(grids.planes, pools, keys, settings.batch_size, settings.fg_quota, bit_set(most, 3), starts, out)
    return AnchorSample(out.indices[: out.offsets[-1]], out.labels[: out.offsets[-1]], out.offsets)
