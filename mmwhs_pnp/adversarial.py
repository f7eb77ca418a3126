"""Adversarial training of a domain adaptation module (section II-D)."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import StepLR

from mmwhs_pnp.bank import ViewBank, Views
from mmwhs_pnp.critics import FeatureCritic, MaskCritic, score_both
from mmwhs_pnp.losses import dam_loss
from mmwhs_pnp.router import PlugAndPlay
from scanbridge.common.errors import UserError
from scanbridge.networks import place
from scanbridge.portable.slabs import stacked
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.averaging import update_average
from scanbridge.training.losses import kernels
from scanbridge.training.trainer import Losses, StepTrainer

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]


class AdversarialDamTrainer(StepTrainer):
    """Trains one route's DAM until two critics cannot tell its features and masks from the source's.

    Every step updates the critics. After `warmup_steps`, every `critic_updates`-th step is a joint one, which updates
    the DAM too. All else is frozen and keeps its running statistics. `network` receives the DAM's moving average.

    Args:
        mask_ratio: the mask critic's weight beside the feature critic's 1. At 0 it is left out.
        batch_reuse: how often the critics see a batch, on average. A joint step's target batch is always new.
        loss_scale: a factor on all adversarial losses.
        clip: the bound on the critics' convolution and linear weights, if any.
        lr_decay: a factor on the learning rates after each `lr_decay_every` joint steps.
        averaging: the share of the average that a joint step keeps. At 0 the result is the last DAM, as in the paper.
        fooling_loss: the DAM's loss, from a critic's scores of the target.
    """

    def __init__(
        self,
        network: PlugAndPlay,
        route: int,
        source: SlabSampler,
        target: SlabSampler,
        feature_critic: FeatureCritic,
        mask_critic: MaskCritic,
        critic_loss: Callable[[Tensor, Tensor], Tensor],
        dam_optimizer: MakeOptimizer,
        critic_optimizer: MakeOptimizer,
        mask_ratio: float,
        warmup_steps: int,
        critic_updates: int,
        batch_reuse: int,
        loss_scale: float,
        clip: float | None,
        lr_decay: float,
        lr_decay_every: int,
        averaging: float,
        fooling_loss: Callable[[Tensor], Tensor] = dam_loss,
        **trainer_args: Any,
    ) -> None:
        self.averaged, self.route, self.source, self.target = network, route, source, target
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.dam = self.network.dam(route).requires_grad_(True)
        self.critics: dict[str, FeatureCritic | MaskCritic] = {"feature": feature_critic}
        if mask_ratio:
            self.critics["mask"] = mask_critic
        self.all_critics = place(nn.ModuleDict(self.critics), trainer_args["device"])
        self.weights = {"feature": loss_scale, "mask": loss_scale * mask_ratio}
        self.critic_loss, self.clip, self.averaging = critic_loss, clip, averaging
        self.warmup_steps, self.critic_updates, self.fooling_loss = warmup_steps, critic_updates, fooling_loss
        self.source_bank = ViewBank(lambda number: self._views(source, 0, number), batch_reuse)
        self.target_bank = ViewBank(lambda number: self._views(target, route, number), batch_reuse)
        self.banked_centres: dict[int, list[float]] = {}

        self.dam_optimizer = dam_optimizer(list(self.dam.parameters()))
        self.critic_optimizer = critic_optimizer(list(self.all_critics.parameters()))
        self.schedules = [StepLR(o, lr_decay_every, lr_decay) for o in (self.dam_optimizer, self.critic_optimizer)]
        super().__init__(**trainer_args)
        if self.state.max_epochs < warmup_steps + critic_updates:
            raise UserError(f"{self.state.max_epochs} steps of adaptation never reach a DAM update. Raise the budget.")

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        joint_steps, since_joint = divmod(number - self.warmup_steps, self.critic_updates)
        joint = joint_steps > 0 and since_joint == 0

        if self.banked_centres != self.target.centres:  # the field was located again
            self.target_bank.views, self.banked_centres = {}, dict(self.target.centres)
        source_views = self.source_bank.draw(number, random)
        self.dam.train(joint)  # batch statistics in its own step only
        if joint:
            target_views = self._views(self.target, self.route, number)
        else:
            target_views = self.target_bank.draw(number, random, number - since_joint if joint_steps > 0 else 0)

        losses = self._update_critics(source_views, target_views)
        if joint:
            losses |= self._update_dam(target_views)
            update_average(self.averaged.dam(self.route), self.dam, self.averaging, joint_steps)
            for schedule in self.schedules:
                schedule.step()
        return losses

    def _views(self, sampler: SlabSampler, route: int, number: int) -> Views:
        """What each critic sees of a route's batch with this number."""
        slabs = stacked(sampler.batch(self.generator(number, route), self.state.device)["image"])
        with self.autocast():
            features = self.network.features(slabs, route)
            return {name: critic.view(features) for name, critic in self.critics.items()}

    def _update_critics(self, source_views: Views, target_views: Views) -> Losses:
        """Equations 7 and 8."""
        with self.autocast():
            losses = {
                name: self.critic_loss(*score_both(critic, source_views[name], target_views[name].detach()))
                for name, critic in self.critics.items()
            }
        self.descend(self.critic_optimizer, self._weighted(losses))
        if self.clip:
            with torch.no_grad():
                for kernel in kernels(self.all_critics):
                    kernel.clamp_(-self.clip, self.clip)
        return {f"{name}_critic": loss for name, loss in losses.items()}

    def _update_dam(self, target_views: Views) -> Losses:
        """Equation 6."""
        with self.autocast():
            losses = {name: self.fooling_loss(critic(target_views[name])) for name, critic in self.critics.items()}
        loss = self._weighted(losses)
        self.descend(self.dam_optimizer, loss)
        return {"dam": loss / self.weights["feature"]}

    def _weighted(self, losses: Losses) -> Tensor:
        return torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum()

    def stateful(self) -> dict[str, Any]:
        return {
            "dam": self.dam,
            "averaged_dam": self.averaged.dam(self.route),
            "critics": self.all_critics,
            "dam_optimizer": self.dam_optimizer,
            "critic_optimizer": self.critic_optimizer,
            "dam_schedule": self.schedules[0],
            "critic_schedule": self.schedules[1],
            "target_field": self.target,
        }
