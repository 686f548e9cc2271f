"""What to tell a user whose proposals miss many objects."""

import json
import shlex

from rpnprep.config.job import Job

POOR_RECALL = 0.8  # at IoU 0.5
READING = ("data.", "image.exif")  # the settings that say how the data is read
OPTIONS = {"data.root": "--data", "data.split": "--split"}


def advice_on_recall(job: Job, recall: float) -> tuple[str, ...]:
    """What is wrong, and the remedy. Empty if `recall`, at IoU 0.5, is good enough."""
    if recall >= POOR_RECALL:
        return ()
    settings, usual = job.dotted(), Job().dotted()
    words = []
    for key, value in settings.items():
        if key.startswith(READING) and key != "data.format" and value != usual[key]:
            text = value if isinstance(value, str) else json.dumps(value)
            words += [OPTIONS[key], text] if key in OPTIONS else ["--set", f"{key}={text}"]
    command = shlex.join(["rpnprep", "fit", job.data.format, *words, "--to", "rpn.onnx"])
    return (
        f"Recall is poor: the proposals miss {1 - recall:.0%} of the objects at IoU 0.5.",
        f"To train an RPN on this data, run `{command}`, and then pass --rpn rpn.onnx",
    )
