"""The one random generator: SplitMix64, read at any position of a seed's stream, without state.

Changing anything in this file changes the stored format.
"""

import numpy as np

from rpnprep.kernels.jit import add, as_int, has, inline, kernel
from rpnprep.support.arrays import Array

GOLDEN, MIX_1, MIX_2 = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@inline
def below(seed: np.uint64, position: int, bound: int) -> int:
    """The stream's value at `position`, as a whole number in [0, bound), for a bound under 2**31."""
    bits = seed + np.uint64(position + 1) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * MIX_1
    bits = (bits ^ (bits >> np.uint64(27))) * MIX_2
    bits ^= bits >> np.uint64(31)
    return (as_int(bits >> np.uint64(32)) * bound) >> 32


@inline
def choose(seed: np.uint64, position: int, total: int, wanted: int, chosen: Array) -> None:
    """Make the bit set `chosen` a uniform choice of `wanted` from range(total), by Floyd's algorithm.

    Reads the stream's `wanted` values from `position`.
    """
    for word in range(total // 64 + 1):
        chosen[word] = 0
    for turn in range(wanted):
        newest = total - wanted + turn
        pick = below(seed, position + turn, newest + 1)
        add(chosen, newest if has(chosen, pick) else pick)


@kernel
def _uniform(seeds: Array, positions: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = below(seeds[row], positions[row], 2**24) / 2**24


def uniform(seeds: Array, positions: Array) -> Array:
    """float32 in [0, 1): the value of each seed's stream at the position beside it."""
    out = np.empty(len(seeds), np.float32)
    _uniform(seeds, positions, out)
    return out
