"""CycleGAN (Zhu et al., ICCV 2017): two generators that fool two critics, and undo each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.losses import PatchAdversarialLoss
from monai.networks.blocks import Convolution
from monai.networks.layers import SkipConnection
from monai.networks.nets import PatchDiscriminator
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from retouch_mdt.translator import Translator, TranslatorTrainer, pixel_distance
from scanbridge.networks import place
from scanbridge.training.trainer import Losses


def generator(in_channels: int, out_channels: int, width: int, blocks: int) -> nn.Sequential:
    """Two halvings, residual blocks, and two doublings, with instance norm."""

    def unit(first: int, last: int, act: str | None = "relu", **shape: Any) -> nn.Module:
        return Convolution(2, first, last, act=act, norm="instance", **shape)

    deep = 4 * width
    return nn.Sequential(
        unit(in_channels, width, kernel_size=7),
        unit(width, 2 * width, strides=2),
        unit(2 * width, deep, strides=2),
        *(SkipConnection(nn.Sequential(unit(deep, deep), unit(deep, deep, None)), mode="add") for _ in range(blocks)),
        unit(deep, 2 * width, strides=2, is_transposed=True),
        unit(2 * width, width, strides=2, is_transposed=True),
        nn.Conv2d(width, out_channels, 7, padding=3, padding_mode="reflect"),
        nn.Tanh(),
    )


class CycleGAN(Translator):
    """One generator for each domain, which with more than two domains serves all directions towards it."""

    def __init__(
        self, targets: int, in_channels: int = 1, out_channels: int = 1, width: int = 64, blocks: int = 9
    ) -> None:
        super().__init__()
        self.generators = nn.ModuleList(generator(in_channels, out_channels, width, blocks) for _ in range(targets))

    def forward(self, image: Tensor, route: int = 1) -> Tensor:
        return (self.generators[route - 1](2 * image - 1) + 1) / 2  # type: ignore[no-any-return]


class Pool:
    """Earlier translations by route. A critic sees one half of the time, so that it remembers old mistakes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.batches: dict[int, list[Tensor]] = {}

    def swap(self, route: int, batch: Tensor, random: np.random.RandomState) -> Tensor:
        kept, batch = self.batches.setdefault(route, []), batch.detach().float()
        if len(kept) * len(batch) < self.size:
            kept.append(batch)
        elif kept and random.rand() < 0.5:
            index = random.randint(len(kept))
            kept[index], batch = batch, kept[index].to(batch.device)
        return batch

    def state_dict(self) -> dict[int, list[Tensor]]:
        return self.batches

    def load_state_dict(self, state: dict[int, list[Tensor]]) -> None:
        self.batches = state


class CycleGANTrainer(TranslatorTrainer):
    """The learning rate holds for half of the steps, and then falls to zero."""

    def __init__(
        self,
        network: CycleGAN,
        critic_width: int,
        cycle_weight: float,
        identity_weight: float,
        pool_size: int,
        optimizer: Callable[..., Optimizer],
        **trainer_args: Any,
    ) -> None:
        self.network, self.cycle_weight, self.identity_weight = network, cycle_weight, identity_weight
        critics = (PatchDiscriminator(2, critic_width, 1, num_layers_d=3, norm="INSTANCE") for _ in network.generators)
        self.critics: Any = place(nn.ModuleList(critics), trainer_args["device"])
        self.least_squares, self.pool = PatchAdversarialLoss(no_activation_leastsq=True), Pool(pool_size)
        self.optimizers = [optimizer(module.parameters()) for module in (network, self.critics)]
        steps = trainer_args["max_epochs"]
        self.schedules = [LambdaLR(each, lambda done: min(1, 2 - 2 * done / steps)) for each in self.optimizers]
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        a, b = self.direction(number)
        real = {domain.route: self.batch(domain, random)["image"] for domain in (a, b)}
        other, network = {a.route: b.route, b.route: a.route}, self.network.train()

        with self.autocast():
            fake = {to: network(real[other[to]], to) for to in real}
            losses = {
                "adversarial": _total(self._judged(fake[to], to, as_real=True) for to in real),
                "cycle": _total(pixel_distance(network(fake[other[to]], to), real[to]) for to in real),
            }
            loss = losses["adversarial"] + self.cycle_weight * losses["cycle"]
            if self.identity_weight:
                losses["identity"] = _total(pixel_distance(network(real[to], to), real[to]) for to in real)
                loss = loss + self.identity_weight * losses["identity"]
        self.descend(self.optimizers[0], loss)

        with self.autocast():
            losses["critics"] = _total(
                self._judged(real[to], to, True) + self._judged(self.pool.swap(to, fake[to], random), to, False)
                for to in real
            )
        self.descend(self.optimizers[1], losses["critics"] / 2)
        for schedule in self.schedules:
            schedule.step()
        return losses

    def _judged(self, image: Tensor, route: int, as_real: bool) -> Tensor:
        scores = self.critics[route - 1](2 * image - 1)[-1].float()
        return self.least_squares(scores, target_is_real=as_real, for_discriminator=True)  # type: ignore[no-any-return]

    def stateful(self) -> dict[str, Any]:
        parts = {f"optimizer_{n}": part for n, part in enumerate(self.optimizers + self.schedules)}  # type: ignore[operator]
        return parts | {"network": self.network, "critics": self.critics, "pool": self.pool}


def _total(terms: Any) -> Tensor:
    return torch.stack(list(terms)).sum()
