"""From a job's `[data]` table to the list of its images."""

import os
from dataclasses import replace
from pathlib import Path

from rpnprep.config.inputs import Data
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.image_files import any_has_a_picture
from rpnprep.datasets.sample import cached_sample
from rpnprep.datasets.types import Dataset
from rpnprep.errors import UsageError


def open_dataset(data: Data) -> Dataset:
    """List the images of `data`'s splits, or of the built-in sample if it names no root."""
    if data.root is None:
        root = cached_sample(data.format)
    elif data.root and os.path.exists(os.path.expanduser(data.root)):
        root = Path(os.path.abspath(os.path.expanduser(data.root)))
    else:
        raise UsageError(f"data.root: {data.root!r} does not exist")
    splits = sorted({name.strip() for name in data.split.split("+")}) if data.split else []
    try:
        dataset = load_format(data.format).list_images(root, splits)
    except OSError as error:
        raise UsageError(f"{error.filename or root}: {error.strerror}") from None
    if not dataset.entries:
        raise UsageError(f"{root}: split {'+'.join(dataset.splits)} has no images")
    return replace(
        dataset, is_sample=data.root is None, has_pictures=any_has_a_picture(dataset.root, dataset.entries)
    )
