"""Sample each image's training anchors, without ever listing its background."""

import numpy as np

from rpnprep.kernels.cpu.boxes import load, store
from rpnprep.kernels.cpu.random import below, choose
from rpnprep.kernels.cpu.scratch import PerThread
from rpnprep.kernels.cpu.windows import index_at
from rpnprep.kernels.interface import AnchorMatches, AnchorSample, Grids
from rpnprep.kernels.jit import add, as_int, bit_set, has, inline, kernel, lowest_bit, unsigned
from rpnprep.support.arrays import Array

BIT_SETS = PerThread(lambda anchors: bit_set(anchors, 3))


@inline
def _nth_inside(planes: Array, starts: Array, rank: int) -> int:
    """The index of an anchor that passes the border rule, counting plane by plane."""
    shape = 0
    for later in range(1, len(planes)):
        shape += rank >= starts[later]
    plane = planes[unsigned(shape)]
    within, width = np.uint32(rank - starts[unsigned(shape)]), np.uint32(plane.col1 - plane.col0)
    row = as_int(np.uint32(within // width))
    return index_at(plane, plane.row0 + row, plane.col0 + as_int(within) - row * width)


@kernel
def _sample(
    grid: Array,
    num_anchors: Array,
    matches: AnchorMatches,
    seeds: Array,
    size: int,
    quota: int,
    sets: Array,
    starts: Array,
    out: AnchorSample,
) -> None:
    listed, sampled, picks = sets[0], sets[1], sets[2]
    count = 0
    for image in range(len(seeds)):
        planes = grid[image]
        seed = seeds[image]
        inside = 0
        for shape in range(len(planes)):
            starts[shape] = inside
            inside += (planes[shape].row1 - planes[shape].row0) * (planes[shape].col1 - planes[shape].col0)
        fg = matches.fg_index[matches.fg_offsets[image] : matches.fg_offsets[image + 1]]
        ignored = matches.ignore_index[matches.ignore_offsets[image] : matches.ignore_offsets[image + 1]]

        word = bits = 0  # the list ascends, so a word is built up without being read back
        for index in ignored:
            bits = (bits if index >> 6 == word else 0) | 1 << (index & 63)
            word = index >> 6
            listed[unsigned(word)] = bits

        position = min(len(fg), quota)
        choose(seed, as_int(0), len(fg), position, picks)
        for rank in range(len(fg)):
            add(listed, as_int(fg[rank]))
            if has(picks, rank):
                add(sampled, as_int(fg[rank]))

        # Try anchors until enough are new background. Even if all of it is wanted, that takes only
        # about inside * ln(size) tries.
        missing = min(size - position, inside - len(fg) - len(ignored))
        while missing > 0:
            index = _nth_inside(planes, starts, below(seed, position, inside))
            position += 1
            if not has(listed, index) | has(sampled, index):
                add(sampled, index)
                missing -= 1

        words = num_anchors[image] // 64 + 1
        for word in range(words):
            bits = sampled[word]
            while bits:
                index = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                out.indices[unsigned(count)] = index
                out.labels[unsigned(count)] = has(listed, index)
                count += 1
        for word in range(words):
            listed[word] = sampled[word] = 0
        out.offsets[image + 1] = count


def sample_anchors(grids: Grids, matches: AnchorMatches, seeds: Array, size: int, quota: int) -> AnchorSample:
    """Up to `quota` foreground anchors, then background up to `size`, uniformly and without repeats."""
    most = max(grids.num_anchors.tolist(), default=0)
    room = len(seeds) * min(size, most)
    out = AnchorSample(np.empty(room, np.int32), np.empty(room, np.int8), np.zeros(len(seeds) + 1, np.int64))
    _sample(
        grids.planes,
        grids.num_anchors,
        matches,
        seeds,
        size,
        quota,
        BIT_SETS.get(most),
        np.empty(len(grids.base), np.int64),
        out,
    )
    count = out.offsets[-1]
    return AnchorSample(out.indices[:count], out.labels[:count], out.offsets)


@kernel
def _copy_deltas(fg_index: Array, fg_offsets: Array, deltas: Array, sample: AnchorSample, out: Array) -> None:
    """Both lists ascend within an image, so one pass finds each sampled anchor among the foreground."""
    for image in range(len(fg_offsets) - 1):
        fg = fg_offsets[image]
        for row in range(sample.offsets[image], sample.offsets[image + 1]):
            if sample.labels[row]:
                while fg + 1 < fg_offsets[image + 1] and fg_index[fg] != sample.indices[row]:
                    fg += 1
                store(out, row, load(deltas, fg))


def sampled_deltas(matches: AnchorMatches, sample: AnchorSample) -> Array:
    """(S, 4) float32; 0 for background."""
    out = np.zeros((len(sample.indices), 4), np.float32)
    _copy_deltas(matches.fg_index, matches.fg_offsets, matches.fg_deltas.ravel(), sample, out.ravel())
    return out
