"""The training loop that both stages share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm import tqdm

from rpnprep.reader import Reader, Record

LEARNING_RATE = 2e-3


def fit(network: nn.Module, loss_of: Callable[[Record], Tensor | None], reader: Reader, epochs: int) -> None:
    """One picture per step. Each epoch has its own flip, scale and sample of targets for every image.

    A record whose loss is None is passed over.
    """
    weights = [each for each in network.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, LEARNING_RATE, weight_decay=0.05, fused=True)
    steps = max(epochs * len(reader.for_epoch(0)), 20)  # the schedule needs two steps to warm up in
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps, pct_start=0.1)
    network.train()
    for epoch in range(epochs):
        records = reader.for_epoch(epoch)
        losses = []
        for position in tqdm(torch.randperm(len(records)).tolist(), leave=False, disable=None):
            if (loss := loss_of(records[position])) is None:
                continue
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        if not losses:
            raise SystemExit("no image could be trained on")
        print(f"epoch {epoch + 1} of {epochs}: loss {sum(losses) / len(losses):.3f}", flush=True)
    network.eval()
