"""Training on labelled slabs."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from scanbridge.networks.routes import trained_part
from scanbridge.portable.slabs import stacked
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.losses import as_labelled, squared_weights
from scanbridge.training.replay import Replay
from scanbridge.training.trainer import Losses, StepTrainer


class SupervisedStepTrainer(StepTrainer):
    """Minimises `loss_function` plus `l2` times the squared weights, along one of the network's routes."""

    def __init__(
        self,
        network: nn.Module,
        sampler: SlabSampler,
        inferer: Inferer,
        loss_function: nn.Module,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler,
        l2: float = 0.0,
        route: int = 0,
        **trainer_args: Any,
    ) -> None:
        self.network, self.sampler, self.inferer, self.loss_function = network, sampler, inferer, loss_function
        self.optimizer, self.lr_scheduler, self.l2, self.route = optimizer, lr_scheduler, l2, route
        network.eval()  # what other routes share keeps its norm statistics
        super().__init__(**trainer_args)
        # Another inferer might call the network twice in a step.
        replays = (
            self.state.device.type == "cuda"
            and getattr(network, "replayable", False)
            and type(inferer) is SimpleInferer
        )
        self.forward = cache(lambda route: Replay(network, trained_part(network, route)) if replays else network)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        batch = self.sampler.batch(random, self.state.device)
        loss = self.loss_function(as_labelled(self.logits(batch["image"]), batch), batch["label"])
        self.learn(loss)
        return {"loss": loss}

    def logits(self, slabs: Tensor, route: int | None = None) -> Tensor:
        """Along the route that is trained, unless another is named."""
        route = self.route if route is None else route
        if not (part := trained_part(self.network, route)).training:
            part.train()
        with self.autocast():
            return self.inferer(stacked(slabs) if self.sampler.geometry.slab else slabs, self.forward(route), route)  # type: ignore[no-any-return]

    def learn(self, loss: Tensor) -> None:
        penalty = self.l2 * squared_weights(trained_part(self.network, self.route)) if self.l2 else 0
        self.descend(self.optimizer, loss + penalty)
        self.lr_scheduler.step()

    def stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
