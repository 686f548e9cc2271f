"""Uploading a batch's maps through `kernels/cuda/staging.py`, beside one plain copy from pinned memory."""

from collections.abc import Callable

import numpy as np

from benchmarks.inputs import Batch
from benchmarks.timing import Row
from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.cuda.staging import Transfer


def time_upload(name: str, batch: Batch, race: Callable[..., list[float]]) -> Row:
    """The kernels' early start on a batch's first part is not counted, so this understates staging's gain."""
    arrays = [array.copy() for levels in batch.outputs for level in levels for array in level]
    sources, sizes = np.array([(array.ctypes.data, array.nbytes) for array in arrays], np.int64).T

    def staged() -> None:
        with Transfer(sources, sizes) as transfer:
            for _ in transfer.progress():
                pass

    def plain() -> None:
        upload(*((array, np.float32) for array in arrays))

    time, plain_time = race([staged, plain], len(batch.outputs))
    return Row(f"staged upload, {name}, {sizes.sum() / 1e6:.0f} MB", time, "one pinned copy", plain_time)
