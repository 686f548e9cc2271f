"""A digest of every array that the reader gives for an output: python -m tests.store.reading_digests OUT.

It calls only what the first release has, so that release made format_1/digests.json with it.
"""

import hashlib
import json
import sys

import numpy as np

import rpnprep

EPOCHS = 0, 1, 7


def digests(out):
    reader, found = rpnprep.open(out), {}
    for record in reader:
        arrays = [record.gt_boxes, record.gt_class, record.gt_difficult, record.dontcare_boxes]
        arrays += [record.anchors(), record.anchor_labels(), *record.proposals()]
        for epoch in EPOCHS:
            arrays += [*record.anchor_sample(epoch), *record.anchor_targets(epoch)]
            arrays += [*record.roi_sample(epoch), *record.roi_targets(epoch)]
        parts = (
            f"{each.dtype} {each.shape}".encode() + np.ascontiguousarray(each).tobytes() for each in arrays
        )
        found[f"{record.image_id} {record.flipped}"] = hashlib.sha256(b"".join(parts)).hexdigest()[:16]
    return found | {f"epoch {n}": [each.flipped for each in reader.for_epoch(n)] for n in EPOCHS}


if __name__ == "__main__":
    print(json.dumps(digests(sys.argv[1]), indent=1))
