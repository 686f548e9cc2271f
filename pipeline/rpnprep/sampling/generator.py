"""The one random generator: SplitMix64, read at any position without state.

A draw's key comes from the seed, the image, the variant, the epoch and the draw's purpose, and from
nothing else. Changing anything in this file changes the stored format.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import xxhash

from rpnprep.geometry.variants import Key
from rpnprep.kernels.interface import Array
from rpnprep.kernels.jit import add, as_int, has, kernel, step

Purpose = Literal["anchors", "rois", "variant"]

GOLDEN, MIX_1, MIX_2 = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def draw_keys(seed: int, variants: Iterable[Key], epoch: int, purpose: Purpose) -> Array:
    """One uint64 for each variant."""
    prefix, digest = f"{purpose}/{seed}/{epoch}", xxhash.xxh3_64_intdigest
    keys = [
        digest(f"{prefix}/{flipped:d}/{side}/{image_id}".encode()) for image_id, flipped, side in variants
    ]
    return np.array(keys, np.uint64)


def pick_variant(seed: int, image_id: str, epoch: int, variants: int) -> int:
    """Which of an image's variants an epoch trains on."""
    return int(draw_keys(seed, [(image_id, False, 0)], epoch, "variant")[0]) % variants


@step
def below(key: np.uint64, position: int, bound: int) -> int:
    """The stream's value at `position`, as a whole number in [0, bound), for a bound under 2**31."""
    bits = key + np.uint64(position + 1) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * MIX_1
    bits = (bits ^ (bits >> np.uint64(27))) * MIX_2
    bits ^= bits >> np.uint64(31)
    return (as_int(bits >> np.uint64(32)) * bound) >> 32


@step
def choose(key: np.uint64, position: int, total: int, wanted: int, chosen: Array) -> None:
    """Make the bit set `chosen` a uniform choice of `wanted` from range(total), by Floyd's algorithm.

    Reads the stream's `wanted` values from `position`.
    """
    for word in range(total // 64 + 1):
        chosen[word] = 0
    for turn in range(wanted):
        newest = total - wanted + turn
        pick = below(key, position + turn, newest + 1)
        add(chosen, newest if has(chosen, pick) else pick)


@kernel
def _uniform(keys: Array, positions: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = below(keys[row], positions[row], 2**24) / 2**24


def uniform(keys: Array, positions: Array) -> Array:
    """float32 in [0, 1): the value of each key's stream at the position beside it."""
    out = np.empty(len(keys), np.float32)
    _uniform(keys, positions, out)
    return out
