"""The text that the compiler is given, and the sizes that CUDA and Python must agree on."""

import re
from importlib.resources import files

WARP = 32
THREADS = 256  # in a block, for kernels that have no size of their own
SELECT_THREADS = 1024  # one for each value of a digit
SORT_THREADS = 512
TILE = 2048  # keys that one block sorts: an FPN level's top 2,000 fit
FILTER_THREADS = 256
SLAB = 1024  # NMS candidates that are settled together, one thread each
CONV_PIXELS, CONV_CHANNELS = 4, 8  # the outputs of a convolution that one thread keeps in registers

# Results must not depend on fused arithmetic. Division is IEEE by default.
OPTIONS = ("--std=c++17", "--fmad=false")

_SIZES = {
    "THREADS": THREADS,
    "SELECT_THREADS": SELECT_THREADS,
    "SORT_THREADS": SORT_THREADS,
    "TILE": TILE,
    "FILTER_THREADS": FILTER_THREADS,
    "SLAB": SLAB,
    "CONV_PIXELS": CONV_PIXELS,
    "CONV_CHANNELS": CONV_CHANNELS,
}
_INCLUDE = re.compile(r'#include "(.+)"')


def source(name: str, real: str) -> str:
    """A .cu file with its headers written out, and `real` ("float" or "double") as the precision of IoU.

    CuPy's disk cache is keyed by this text, so it cannot serve stale code after a header changes.
    """
    lines = [f"using Real = {real};", *(f"constexpr int {key} = {size};" for key, size in _SIZES.items())]
    return "\n".join(lines + _expand(name, set())) + "\n"


def _expand(name: str, seen: set[str]) -> list[str]:
    if name in seen:
        return []
    seen.add(name)
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate((files(__package__) / name).read_text("utf-8").splitlines(), 1):
        if header := _INCLUDE.fullmatch(line):
            lines += [*_expand(header[1], seen), f'#line {number + 1} "{name}"']
        else:
            lines.append(line)
    return lines
