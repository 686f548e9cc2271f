"""Per-image lists held as one array and offsets: image n owns `values[offsets[n]:offsets[n + 1]]`."""

from collections.abc import Sequence

import numpy as np

from rpnprep.support.arrays import Array


def offsets_of(counts: Sequence[int] | Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def whole(values: Array) -> Array:
    """The offsets of a batch of one image."""
    return np.array((0, len(values)))


def owners(offsets: Array) -> Array:
    """The image that owns each value."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def take(offsets: Array, images: Array) -> tuple[Array, Array]:
    """Where the values of the given images are, and the offsets that they have once gathered."""
    counts = np.diff(offsets)[images]
    gathered = offsets_of(counts)
    return np.repeat(offsets[images] - gathered[:-1], counts) + np.arange(gathered[-1]), gathered


def select(offsets: Array, mask: Array) -> tuple[Array, Array]:
    """Where the masked values are, and the offsets that they have once gathered."""
    positions = mask.nonzero()[0]
    return positions, positions.searchsorted(offsets)
