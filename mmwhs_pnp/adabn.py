"""AdaBN (Li et al., arXiv 1603.04779): the control that PnP-AdaNet has to beat, since it contains it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from mmwhs_pnp.router import PlugAndPlay
from scanbridge.portable.slabs import stacked
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.trainer import Losses, StepTrainer


class AdaBNTrainer(StepTrainer):
    """Replaces the norm statistics in one route's DAM by their means over target batches. No weight changes."""

    def __init__(self, network: PlugAndPlay, route: int, target: SlabSampler, **trainer_args: Any) -> None:
        self.network, self.route, self.target = network, route, target
        self.norms = [module for module in network.dam(route).modules() if isinstance(module, nn.BatchNorm2d)]
        super().__init__(**trainer_args)

    @torch.no_grad()
    def step(self, number: int, random: np.random.RandomState) -> Losses:
        self.network.eval()
        for norm in self.norms:
            norm.train()
            norm.momentum = 1 / number  # a plain mean, in which the source's statistics have no part
        before = self._means()
        with self.autocast():
            self.network(stacked(self.target.batch(random, self.state.device)["image"]), self.route)
        return {"change_of_means": (self._means() - before).abs().mean()}

    def _means(self) -> torch.Tensor:
        return torch.cat([norm.get_buffer("running_mean") for norm in self.norms])

    def stateful(self) -> dict[str, Any]:
        return {"dam": self.network.dam(self.route), "target_field": self.target}
