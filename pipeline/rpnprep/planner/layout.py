"""Which images share a shard: a range of ids, fixed when the shard is made.

An edit, an addition or a removal therefore touches one shard, or two if that one must split.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from rpnprep.datasets.types import Entry
from rpnprep.store.manifest import Shard

# A small data set is still cut into this many shards, to share among workers, unless they would be tiny.
SPREAD_OVER, SMALLEST = 16, 8


def assign(entries: list[Entry], shards: Sequence[Shard]) -> list[list[Entry]]:
    """The sorted `entries` that fall in each shard's range."""
    starts = [bisect_left(entries, shard.first, key=lambda entry: entry.image_id) for shard in shards[1:]]
    return [entries[start:stop] for start, stop in pairwise([0, *starts, len(entries)])] if shards else []


def first_cut(entries: list[Entry], size: int) -> list[list[Entry]]:
    size = min(size, max(-(-len(entries) // SPREAD_OVER), SMALLEST))
    return _evenly(entries, -(-len(entries) // size))


def split(entries: list[Entry], size: int) -> list[list[Entry]]:
    """One piece, or several if the shard has grown past twice `size`."""
    return _evenly(entries, len(entries) // size if len(entries) > 2 * size else 1)


def _evenly(entries: list[Entry], pieces: int) -> list[list[Entry]]:
    return [entries[len(entries) * n // pieces : len(entries) * (n + 1) // pieces] for n in range(pieces)]
