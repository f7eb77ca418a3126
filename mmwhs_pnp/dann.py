"""DANN (Ganin et al., JMLR 2016): one encoder for both domains, which learns to defeat a domain classifier."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmwhs_pnp.adversarial import MakeOptimizer
from mmwhs_pnp.critics import FeatureCritic
from mmwhs_pnp.losses import logistic_loss
from mmwhs_pnp.router import PlugAndPlay
from scanbridge.networks import place
from scanbridge.portable.slabs import stacked
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.averaging import update_average
from scanbridge.training.losses import as_labelled
from scanbridge.training.trainer import Losses, StepTrainer


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by `-strength`."""
    return features.detach() - strength * (features - features.detach())


class DANNTrainer(StepTrainer):
    """Both domains take the target's route, which is a copy of the whole network. The source's own route stays.

    Args:
        reversal: the paper's λ at the end. It rises from 0, while the classifier is still poor.
        averaging: as for PnP-AdaNet, `network` receives a moving average of the weights. At 0 it is the last ones.
    """

    def __init__(
        self,
        network: PlugAndPlay,
        route: int,
        source: SlabSampler,
        target: SlabSampler,
        classifier: FeatureCritic,
        loss_function: nn.Module,
        optimizer: MakeOptimizer,
        reversal: float,
        averaging: float,
        **trainer_args: Any,
    ) -> None:
        self.averaged, self.route, self.source, self.target = network, route, source, target
        self.network = copy.deepcopy(network)
        self.classifier, self.loss_function = place(classifier, trainer_args["device"]), loss_function
        self.view, self.reversal, self.averaging = classifier.view, reversal, averaging
        self.optimizer = optimizer([*self.network.dam(route).parameters(), *classifier.parameters()])
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        source, target = (sampler.batch(random, self.state.device) for sampler in (self.source, self.target))
        strength = self.reversal * (2 / (1 + math.exp(-10 * number / self.state.max_epochs)) - 1)
        count = len(source["image"])
        self.network.eval().dam(self.route).train()
        with self.autocast():
            features = self.network.features(stacked(torch.cat([source["image"], target["image"]])), self.route)
            scores = self.classifier(reverse_gradient(self.view(features), strength))
        losses = {
            "segmentation": self.loss_function(as_labelled(features["logits"][:count], source), source["label"]),
            "domain": logistic_loss(scores[:count], scores[count:]),
        }
        self.descend(self.optimizer, losses["segmentation"] + losses["domain"])
        update_average(self.averaged.dam(self.route), self.network.dam(self.route), self.averaging, number)
        return losses

    def stateful(self) -> dict[str, Any]:
        parts = {"dam": self.network.dam(self.route), "averaged_dam": self.averaged.dam(self.route)}
        return parts | {"classifier": self.classifier, "optimizer": self.optimizer, "target_field": self.target}
