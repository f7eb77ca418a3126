"""A moving average of weights, which is steadier than any one moment of adversarial training."""

from __future__ import annotations

import torch
from torch import nn


@torch.no_grad()
def update_average(average: nn.Module, module: nn.Module, keep: float, updates: int) -> None:
    """Norm statistics are averaged too. Early on the memory is short, so that the start is soon forgotten."""
    keep, averages = min(keep, (updates - 1) / (updates + 9)), average.state_dict()
    for name, value in module.state_dict().items():
        averages[name].copy_(value.lerp(averages[name], keep) if value.is_floating_point() else value)
