"""What to tell a user whose proposals miss many objects."""

import shlex

from rpnprep.config.job import Job

POOR_RECALL = 0.8  # at IoU 0.5


def advice_on_recall(job: Job, recall: float) -> str:
    """Empty if `recall`, at IoU 0.5, is good enough."""
    if recall >= POOR_RECALL:
        return ""
    options = {"--data": job.data.root, "--split": job.data.split, "--to": "rpn.onnx"}
    words = [word for option in options.items() if option[1] for word in option if word]
    return (
        f"Recall is poor: the proposals miss {1 - recall:.0%} of the objects at IoU 0.5. "
        "To train an RPN on this data, "
        f"run `{shlex.join(['rpnprep', 'fit', job.data.format, *words])}`, and then pass --rpn rpn.onnx"
    )
