"""Training on labelled slabs."""

from __future__ import annotations

from typing import Any

import numpy as np
from monai.inferers import Inferer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from scanbridge.data.slabs import SlabSampler
from scanbridge.training.losses import squared_weights
from scanbridge.training.trainer import Losses, StepTrainer


class SupervisedStepTrainer(StepTrainer):
    """Minimises `loss_function` plus `l2` times the squared weights."""

    def __init__(
        self,
        network: nn.Module,
        sampler: SlabSampler,
        inferer: Inferer,
        loss_function: nn.Module,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler,
        l2: float = 0.0,
        **trainer_args: Any,
    ) -> None:
        self.network, self.sampler, self.inferer, self.loss_function = network, sampler, inferer, loss_function
        self.optimizer, self.lr_scheduler, self.l2 = optimizer, lr_scheduler, l2
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        batch = self.sampler.batch(random, self.state.device)
        with self.autocast():
            logits = self.inferer(batch["image"], self.network.train())
        loss = self.loss_function(logits, batch["label"])
        self.descend(self.optimizer, loss + self.l2 * squared_weights(self.network) if self.l2 else loss)
        self.lr_scheduler.step()
        return {"loss": loss}

    def stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
