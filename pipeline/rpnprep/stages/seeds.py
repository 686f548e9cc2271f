"""The seeds of a job's sampling. Changing anything in this file changes the stored format.

A seed comes from the job's seed, the image, the variant, the epoch and its purpose, and from nothing else.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import xxhash

from rpnprep.geometry.variants import VariantKey
from rpnprep.support.arrays import Array

Purpose = Literal["anchors", "rois", "variant"]


def variant_seeds(seed: int, variants: Iterable[VariantKey], epoch: int, purpose: Purpose) -> Array:
    """One uint64 for each variant."""
    prefix = f"{purpose}/{seed}/{epoch}"
    texts = (f"{prefix}/{flipped:d}/{side}/{image_id}" for image_id, flipped, side in variants)
    return np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)


def pick_variant(seed: int, image_id: str, epoch: int, variants: int) -> int:
    """Which of an image's variants an epoch trains on."""
    return int(variant_seeds(seed, [(image_id, False, 0)], epoch, "variant")[0]) % variants
