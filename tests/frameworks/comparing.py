"""What the comparisons with each framework share."""

import numpy as np

import rpnprep
from rpnprep.api.request import JobRequest
from rpnprep.api.running import run_job
from tests.test_docs import CHECKOUT, blocks


def store(format, data, out, settings):
    """As a user's call would, so that only `settings` count as named."""
    request = JobRequest.of(
        format, {"rpn.source": "none"} | settings, data=data, out=out, workers=0, device="cpu"
    )
    assert run_job(request).ok
    return rpnprep.open(out)


def places_of(boxes, candidates):
    """Where each of `boxes` is among `candidates`."""
    distances = (boxes[:, None] - candidates).abs().amax(dim=2)
    assert (distances.amin(dim=1) < 1e-2).all()
    return distances.argmin(dim=1)


def assert_same_rows(ours, theirs):
    """Each is boxes, scores and perhaps classes, best first. Where scores tie, the order is free."""
    ours, theirs = ([np.asarray(column, float) for column in each] for each in (ours, theirs))
    assert len(theirs[1]) > 0
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0, atol=1e-4)
    ours, theirs = (
        np.column_stack([boxes, 100 * scores, *classes]) for boxes, scores, *classes in (ours, theirs)
    )
    distances = np.abs(ours[:, None] - theirs).max(axis=2)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 2e-2


def run_manual(page, names):
    """Run a page's Python blocks in turn. Each has at most five lines besides its imports."""
    for block in blocks(CHECKOUT / "docs" / page, "python"):
        assert (
            sum(bool(line) and not line.startswith(("import ", "from ")) for line in block.splitlines()) <= 5
        )
        exec(block, names)
    return names
