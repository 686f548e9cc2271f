"""Which stored objects are COCO's crowds. The tables do not say, where a job keeps them as objects."""

import logging

from rpnprep.datasets.formats import load_format
from rpnprep.errors import Rejection, UsageError
from rpnprep.ops.ground_truth import CROWD
from rpnprep.reader import Reader

log = logging.getLogger(__name__)


def kept_crowds(reader: Reader) -> set[tuple[str, str]] | None:
    """Each one's image id and `gt_id`, from the annotations; None if those cannot be read."""
    job = reader.job
    if job.boxes.crowd != "keep" or job.data.format != "coco" or "proposals" not in reader.tables:
        return set()
    try:
        entries = reader.dataset().entries
    except UsageError as error:
        log.warning("COCO's average recall needs the annotations to tell the crowds; pass --data. %s", error)
        return None
    crowds = set()
    for entry in entries:
        try:
            labels = load_format("coco").parse(entry.payload, entry.context).labels if entry.payload else []
        except Rejection:
            continue
        crowds |= {
            (entry.image_id, each.id or str(place))
            for place, each in enumerate(labels, 1)
            if each.kind == CROWD
        }
    return crowds
