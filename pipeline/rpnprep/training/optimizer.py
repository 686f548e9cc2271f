"""AdamW, with a learning rate that warms up and then falls along a cosine."""

import math

import torch
from torch import Tensor, nn

WARM_UP = 0.1  # of the training
WEIGHT_DECAY = 0.1


class Optimizer:
    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self._peak = learning_rate
        self._adam = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)

    def step(self, loss: Tensor, done: float) -> None:
        """`done` is the share of the training that came before this step."""
        share = min(0.04 + done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        self._adam.param_groups[0]["lr"] = self._peak * share
        self._adam.zero_grad()
        loss.backward()
        self._adam.step()
