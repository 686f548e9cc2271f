"""Where compiled kernels, the sample and downloaded weights are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_dir


def cache_dir() -> Path:
    """`RPNPREP_CACHE`, else the user's cache folder. Everything in it can be made again."""
    return Path(os.environ.get("RPNPREP_CACHE") or user_cache_dir("rpnprep"))
