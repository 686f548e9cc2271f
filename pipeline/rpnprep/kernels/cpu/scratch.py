"""Keep each thread's working arrays between calls.

For a small batch, allocating and clearing arrays with a value for every anchor takes longer than the work.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Arrays = TypeVar("Arrays")

MOST_KEPT = 1 << 21  # anchors; larger arrays are freed after their call


class PerThread(threading.local, Generic[Arrays]):
    """`make(anchors, *options)` makes the arrays. A kernel that needs some to be zero leaves them so."""

    def __init__(self, make: Callable[..., Arrays]) -> None:
        self._make = make
        self._kept: dict[tuple[Any, ...], tuple[int, Arrays]] = {}

    def get(self, anchors: int, *options: Any) -> Arrays:
        """With room for at least this many anchors."""
        if anchors > MOST_KEPT:
            return self._make(anchors, *options)
        kept = self._kept.get(options)
        if kept is None or kept[0] < anchors:
            room = anchors + anchors // 4
            kept = self._kept[options] = room, self._make(room, *options)
        return kept[1]
