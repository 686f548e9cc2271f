"""One pass over an RPN's probabilities, where NumPy would take five."""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO
from rpnprep.kernels.jit import inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real

ONE = np.float32(1)


@inline
def _is_softmax(background: Real, foreground: Real, tolerance: Real) -> bool:
    in_range = (background >= ZERO) & (background <= ONE) & (foreground >= ZERO) & (foreground <= ONE)
    return in_range & (abs(background + foreground - ONE) <= tolerance)


@kernel
def are_probabilities(values: Array, gap: int, tolerance: float) -> bool:
    """Of flat float32 `values`, in which runs of `gap` background and `gap` foreground values alternate."""
    limit = np.float32(tolerance)
    sound = True
    if gap == 1:  # this vectorises, where runs of one would not
        for n in range(len(values) // 2):
            sound &= _is_softmax(values[unsigned(2 * n)], values[unsigned(2 * n + 1)], limit)
        return sound
    for start in range(0, len(values), 2 * gap):
        for n in range(gap):
            sound &= _is_softmax(values[unsigned(start + n)], values[unsigned(start + gap + n)], limit)
    return sound
