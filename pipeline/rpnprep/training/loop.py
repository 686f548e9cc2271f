"""Train a head on views."""

from collections.abc import Callable

from rpnprep import ops
from rpnprep.rpn.models.description import Description
from rpnprep.training.loss import rpn_loss
from rpnprep.training.network import Head, by_anchor
from rpnprep.training.optimizer import Optimizer
from rpnprep.training.views import Views

LEARNING_RATE = 6e-3
# Many anchors are candidates for an object, and the loss favours those that come closest.
MATCHING = {
    "anchor_targets.fg_threshold": 0.4,
    "anchor_targets.bg_threshold": 0.4,
    "anchor_targets.best_anchor_target": "claimer",
    "boxes.dontcare": "ignore",
}


def train(
    head: Head, views: Views, description: Description, epochs: int, on_images: Callable[[int], None]
) -> None:
    """`on_images` is told how many have been seen so far."""
    rules = description.rules(MATCHING)
    optimizer = Optimizer(head.train(), LEARNING_RATE)
    seen = 0
    for epoch in range(epochs):
        for batch in views.batches(epoch):
            sizes, boxes, dontcare, _ = zip(*batch, strict=True)
            labels = ops.anchor_targets(boxes, sizes, rules, dontcare=dontcare).sparse()
            loss = rpn_loss(*by_anchor(head(views.features(batch))), labels)
            # A short batch counts for less.
            optimizer.step(loss * len(batch), seen / (epochs * len(views.of_image)))
            seen += len(batch)
            on_images(seen)
    head.eval()
