"""Whether an output fits a model."""

import os
from collections.abc import Callable

from rpnprep.errors import UsageError
from rpnprep.model_settings.comparing import differences
from rpnprep.model_settings.reading import Keys
from rpnprep.reader import Reader


def require_fit(
    settings: Keys,
    out: str | os.PathLike[str],
    classes: int | None,
    needed: Callable[[Reader], int] = lambda reader: len(reader.classes),
) -> None:
    """`classes` is how many the model has, without the background, and `needed` how many an output takes."""
    reader = Reader(out)
    # Stored proposals may come from any RPN, which has its own input and limits.
    unused = ("rpn.", "proposals.", *(() if "roi_targets" in reader.tables else ("roi_targets.",)))
    found = [text for key, text in differences(settings, reader.job).items() if not key.startswith(unused)]
    if reader.job.preset != settings["preset"]:
        found = found[:1]
    if classes is not None and classes < needed(reader):
        found.append(f"class numbers run to {needed(reader)}, but the model has {classes} classes")
    if found:
        raise UsageError(f"{out} does not fit this model: {'; '.join(found)}")
