"""The training loop that both stages share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm import tqdm

from rpnprep.reader import Reader, Record
from rpnprep.training.optimizer import Optimizer


def fit(
    network: nn.Module,
    loss_of: Callable[[Record], Tensor | None],
    reader: Reader,
    epochs: int,
    learning_rate: float,
) -> None:
    """One picture per step. Each epoch has its own flip, scale and sample of targets for every image.

    A record whose loss is None is passed over.
    """
    optimizer = Optimizer(network.train(), learning_rate)
    for epoch in range(epochs):
        records = reader.for_epoch(epoch)
        losses = []
        for step, position in enumerate(
            tqdm(torch.randperm(len(records)).tolist(), leave=False, disable=None)
        ):
            if (loss := loss_of(records[position])) is not None:
                optimizer.step(loss, (epoch + step / len(records)) / epochs)
                losses.append(loss.item())
        if not losses:
            raise SystemExit("no image could be trained on")
        print(f"epoch {epoch + 1} of {epochs}: loss {sum(losses) / len(losses):.3f}", flush=True)
    network.eval()
