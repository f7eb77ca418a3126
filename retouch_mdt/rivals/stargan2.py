"""StarGAN v2 (Choi et al., CVPR 2020): one generator for all domains, steered by a style code."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from retouch_mdt.translator import Translator, TranslatorTrainer, pixel_distance
from scanbridge.common.ranks import from_writer
from scanbridge.networks import place
from scanbridge.training.averaging import update_average
from scanbridge.training.trainer import Losses

LATENT, STYLE = 16, 64  # the sizes of a random code, and of the style made from it
LEAK = 0.2


class Block(nn.Module):
    """A pre-activation residual block that may halve (`scale` 0.5) or double the size.

    Args:
        norm: `none`, `instance`, or `adaptive` for a scale and shift that the style gives.
    """

    def __init__(self, first: int, last: int, scale: float = 1, norm: str = "none") -> None:
        super().__init__()
        self.scale, self.norm = scale, norm
        self.convolutions = nn.ModuleList([nn.Conv2d(first, last, 3, padding=1), nn.Conv2d(last, last, 3, padding=1)])
        self.shortcut = nn.Conv2d(first, last, 1, bias=False) if first != last else nn.Identity()
        self.styles = nn.ModuleList(nn.Linear(STYLE, 2 * width) for width in (first, last) if norm == "adaptive")

    def forward(self, x: Tensor, style: Tensor | None = None) -> Tensor:
        x = y = F.interpolate(x, scale_factor=2) if self.scale > 1 else x
        for index, convolution in enumerate(self.convolutions):
            y = y if self.norm == "none" else F.instance_norm(y)
            if self.styles:
                gain, shift = self.styles[index](style)[..., None, None].chunk(2, dim=1)
                y = (1 + gain) * y + shift
            y = convolution(F.leaky_relu(y, LEAK))
        y = (y + self.shortcut(x)) / math.sqrt(2)
        return F.avg_pool2d(y, 2, ceil_mode=True) if self.scale < 1 else y


class ByDomain(nn.Module):
    """A shared trunk with a head for each domain, as the mapping network, style encoder and critic all are."""

    def __init__(self, trunk: nn.Module, heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.trunk, self.heads = trunk, nn.ModuleList(heads)

    def forward(self, x: Tensor, route: int) -> Tensor:
        return self.heads[route - 1](self.trunk(x))  # type: ignore[no-any-return]


def _he_init(module: nn.Module) -> None:
    """With PyTorch's smaller default, all codes give one style after eight layers."""
    if isinstance(module, nn.Conv2d | nn.Linear):
        nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def reader(channels: Sequence[int], domains: int, outputs: int) -> ByDomain:
    """From an image of any size to a style, or to one score."""
    blocks = (Block(first, last, 0.5) for first, last in pairwise(channels))
    end = nn.LeakyReLU(LEAK), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    trunk = nn.Sequential(nn.Conv2d(1, channels[0], 3, padding=1), *blocks, *end)
    return ByDomain(trunk, [nn.Linear(channels[-1], outputs) for _ in range(domains)]).apply(_he_init)


def _layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


class StarGAN2(Translator):
    """A translation takes its domain's mean style, so that it needs no reference image and can be repeated."""

    def __init__(
        self,
        targets: int,
        in_channels: int = 1,
        out_channels: int = 1,
        channels: Sequence[int] = (64, 128, 256, 512, 512),
        hidden: int = 512,
        reader_channels: Sequence[int] = (64, 128, 256, 512, 512, 512, 512),
    ) -> None:
        super().__init__()
        self.reader_channels, deep = list(reader_channels), channels[-1]
        self.encoder = nn.Sequential(
            nn.Conv2d(in_channels, channels[0], 3, padding=1),
            *(Block(first, last, 0.5, "instance") for first, last in pairwise(channels)),
            *(Block(deep, deep, norm="instance") for _ in range(2)),
        )
        self.decoder = nn.ModuleList(Block(deep, deep, norm="adaptive") for _ in range(2))
        self.decoder.extend(Block(first, last, 2, "adaptive") for first, last in pairwise(channels[::-1]))
        self.output = nn.Sequential(
            nn.InstanceNorm2d(channels[0], affine=True), nn.LeakyReLU(LEAK), nn.Conv2d(channels[0], out_channels, 1)
        )
        heads = [nn.Sequential(_layers(*[hidden] * 4), nn.Linear(hidden, STYLE)) for _ in range(targets)]
        self.mapping = ByDomain(_layers(LATENT, *[hidden] * 4), heads)
        self.register_buffer("usual_codes", torch.randn(64, LATENT))
        self.apply(_he_init)

    def styled(self, image: Tensor, style: Tensor) -> Tensor:
        x = self.encoder(2 * image - 1)
        for block in self.decoder:
            x = block(x, style)
        return (self.output(x) + 1) / 2  # type: ignore[no-any-return]

    def forward(self, image: Tensor, route: int = 1) -> Tensor:
        return self.styled(image, self.mapping(self.usual_codes, route).mean(dim=0, keepdim=True))


class StarGAN2Trainer(TranslatorTrainer):
    """Styles come from random codes and from reference images in turn. `network` receives the moving average.

    The style and diversity losses and R1 weigh 1, as in the paper. Diversity's weight falls to zero.
    """

    def __init__(
        self, network: StarGAN2, learning_rate: float, cycle_weight: float, averaging: float, **trainer_args: Any
    ) -> None:
        self.cycle_weight = cycle_weight
        self.averaged, self.network, self.averaging = network, copy.deepcopy(network), averaging
        domains, device = len(network.mapping.heads), trainer_args["device"]
        readers = (reader(network.reader_channels, domains, outputs) for outputs in (STYLE, 1))
        self.style_encoder, self.critic = (place(each, device) for each in readers)
        mapping = list(self.network.mapping.parameters())
        others = [p for name, p in self.network.named_parameters() if not name.startswith("mapping.")]
        groups: Any = [
            {"params": [*others, *self.style_encoder.parameters()]},
            {"params": mapping, "lr": learning_rate / 100},
        ]
        self.optimizer = torch.optim.Adam(groups, learning_rate, betas=(0.0, 0.99))
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), learning_rate, betas=(0.0, 0.99))
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        # The direction decides which heads get gradients, so all ranks must take the same one.
        source, target = self.direction(number)[:: from_writer(int(random.choice([1, -1])))]
        real, network = self.batch(source, random)["image"], self.network.train()
        by_reference = number // len(self.directions) % 2 == 1
        # If it learned from its own styles, the encoder would do best to give every image the same one.
        self.style_encoder.requires_grad_(not by_reference)

        def style() -> Tensor:
            if by_reference:
                return self.style_encoder(self.batch(target, random)["image"], target.route)  # type: ignore[no-any-return]
            return network.mapping(torch.randn(len(real), LATENT).to(real), target.route)  # type: ignore[no-any-return]

        with self.autocast():
            wanted = style()
            fake = network.styled(real, wanted).float()
        losses = {"critic": self._update_critic(real, source.route, fake.detach(), target.route)}

        with self.autocast():
            with torch.no_grad():
                sibling = network.styled(real, style()).float()
            losses |= {
                "adversarial": F.softplus(-self.critic(fake, target.route).float()).mean(),
                "style": F.l1_loss(self.style_encoder(fake, target.route).float(), wanted.float()),
                "diversity": pixel_distance(fake, sibling),
                "cycle": pixel_distance(network.styled(fake, self.style_encoder(real, source.route)), real),
            }
        diversity = (1 - number / self.state.max_epochs) * losses["diversity"]
        cycle = self.cycle_weight * losses["cycle"]
        self.descend(self.optimizer, losses["adversarial"] + losses["style"] - diversity + cycle)
        update_average(self.averaged, network, self.averaging, number)
        return losses

    def _update_critic(self, real: Tensor, real_route: int, fake: Tensor, fake_route: int) -> Tensor:
        real = real.clone().requires_grad_()
        scores = self.critic(real, real_route)
        (slope,) = torch.autograd.grad(scores.sum(), real, create_graph=True)
        r1 = (slope / 2).square().flatten(1).sum(dim=1).mean() / 2  # for images from -1 to 1
        loss = F.softplus(-scores).mean() + F.softplus(self.critic(fake, fake_route)).mean() + r1
        self.descend(self.critic_optimizer, loss)
        return loss

    def stateful(self) -> dict[str, Any]:
        names = ("network", "averaged", "style_encoder", "critic", "optimizer", "critic_optimizer")
        return {name: getattr(self, name) for name in names}
