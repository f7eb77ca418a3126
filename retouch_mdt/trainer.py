"""Training MDT-Net (equation 1)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from monai.utils import ensure_tuple
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retouch_mdt.histograms import HistogramStep
from retouch_mdt.losses import AnatomyLoss, DomainLoss, Grams
from retouch_mdt.network import MDTNet
from retouch_mdt.translator import TranslatorTrainer
from retouch_mdt.vgg import VGGFeatures
from scanbridge.common.errors import UserError
from scanbridge.networks import place
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.training.trainer import Losses


class MDTTrainer(TranslatorTrainer):
    """Each step takes a batch of one source through the identity branch and its targets' transfer branches.

    Args:
        identity_loss: between I' and I. The paper's is `ContentLoss`.
        anatomy_loss: None in the paper.
        alpha: the domain loss's weight, or one for each target in the order of their routes.
        one_target_a_step: take the directions in turn, rather than summing a source's targets as equation 1 does.
        reference_batches: compare with the mean Gram matrices of this many target batches, computed once. At 0 each
            step draws target images of its own, as in the paper, which costs one more pass through VGG.
    """

    def __init__(
        self,
        network: MDTNet,
        plan: Plan,
        vgg: VGGFeatures,
        identity_loss: nn.Module,
        domain_loss: DomainLoss,
        anatomy_loss: AnatomyLoss | None,
        alpha: float | Sequence[float],
        one_target_a_step: bool,
        reference_batches: int,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler,
        most_gradient: float | None,
        **trainer_args: Any,
    ) -> None:
        self.network, self.histograms = network, HistogramStep(plan)
        self.vgg = place(vgg, trainer_args["device"])
        self.identity_loss, self.domain_loss = identity_loss, domain_loss
        self.anatomy_loss = anatomy_loss and anatomy_loss.to(trainer_args["device"])
        self.layers = [*domain_loss.layers, *([anatomy_loss.layer] if anatomy_loss else [])]
        self.optimizer, self.lr_scheduler, self.most_gradient = optimizer, lr_scheduler, most_gradient
        self.reference_batches = reference_batches
        self.mean_grams: dict[str, Grams] = {}

        weights = ensure_tuple(alpha)
        if len(weights) not in (1, plan.extra_routes):
            raise UserError(f"alpha has {len(weights)} weights. Give one, or {plan.extra_routes}: one for each target.")
        self.alpha = dict(enumerate(weights * (plan.extra_routes // len(weights)), start=1))
        super().__init__(plan, **trainer_args)
        if one_target_a_step:
            self.turns = [(source, [target]) for source, target in self.directions]
        else:
            by_source = groupby(self.directions, key=lambda direction: direction[0])
            self.turns = [(source, [target for _, target in group]) for source, group in by_source]

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        source, targets = self.turns[(number - 1) % len(self.turns)]
        batch = self.draw(self.sources, source, random)
        image, masks = batch["image"], self.domain_loss.masks(batch["label"])
        network = self.network.train()

        with self.autocast():
            levels = network.encode(image)
            losses = {"identity": self.identity_loss(network.decode(levels, image).float(), image)}
            for target in targets:
                start = self.histograms.to_target(image, target.route)
                translated = network.decode(network.transfer(levels, target.route), start)
                features = self.vgg(translated, self.layers)
                domain = self.domain_loss(features, masks, self._reference(target, random))
                losses["domain"] = losses.get("domain", 0) + self.alpha[target.route] * domain
                if self.anatomy_loss:
                    losses["anatomy"] = losses.get("anatomy", 0) + self.anatomy_loss(translated, features, start)

        # The other targets' modules are left without gradients, so that Adam's momentum does not move them either.
        self.descend(self.optimizer, torch.stack(list(losses.values())).sum(), self.most_gradient)
        self.lr_scheduler.step()
        return losses

    @torch.no_grad()
    def _reference(self, target: DomainPlan, random: np.random.RandomState) -> Grams:
        """G(F(I_X)). The mean has a generator of its own, so a resumed run computes the same one."""
        if not self.reference_batches:
            return self._target_grams(target, random)[0]
        if target.name not in self.mean_grams:
            own_random = np.random.RandomState([self.seed, 0, target.route])
            sums: Grams = {}
            total = torch.tensor(1e-6)
            for _ in range(self.reference_batches):
                grams, areas = self._target_grams(target, own_random)
                sums = {layer: sums.get(layer, 0) + (g * areas).sum(0, keepdim=True) for layer, g in grams.items()}
                total = total + areas.sum(0, keepdim=True)
            self.mean_grams[target.name] = {layer: summed / total for layer, summed in sums.items()}
        return self.mean_grams[target.name]

    def _target_grams(self, target: DomainPlan, random: np.random.RandomState) -> tuple[Grams, torch.Tensor]:
        """A random batch's Gram matrices, and the share of its image that each one covers."""
        batch = self.draw(self.targets, target, random)
        masks = self.domain_loss.masks(batch["label"])
        grams = self.domain_loss.grams(self.vgg(batch["image"], self.domain_loss.layers), masks)
        return grams, masks.mean(dim=(2, 3), keepdim=True)

    def stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
