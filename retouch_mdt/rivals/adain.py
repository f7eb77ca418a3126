"""AdaIN (Huang and Belongie, ICCV 2017): VGG's features take a style's channel statistics, and are decoded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retouch_mdt.translator import Translator, TranslatorTrainer
from retouch_mdt.vgg import VGGFeatures, VGGLayers, layer_names
from scanbridge.common.errors import UserError
from scanbridge.training.trainer import Losses

STYLE_LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")
DEEPEST = STYLE_LAYERS[-1]


def statistics(features: Tensor) -> Tensor:
    """Each channel's mean and standard deviation over one image, indexed (which, sample, channel)."""
    variance, mean = torch.var_mean(features.float(), dim=(2, 3), correction=0)
    return torch.stack([mean, (variance + 1e-5).sqrt()])


def adaptive_instance_norm(features: Tensor, style: Tensor) -> Tensor:
    """Equation 8: the features, with these `statistics` in place of their own."""
    (mean, spread), (style_mean, style_spread) = statistics(features)[..., None, None], style[..., None, None]
    return style_spread * (features - mean) / spread + style_mean  # type: ignore[no-any-return]


class AdaIN(Translator):
    """It holds its own copy of VGG and each target's mean statistics, so translating needs nothing else.

    Args:
        encoder, convolutions: the width of VGG's first four blocks, and how many of their layers are used.
        decoder: the widths, from the coarsest size to the finest.
    """

    def __init__(
        self,
        targets: int,
        in_channels: int = 1,
        out_channels: int = 1,
        encoder: Sequence[int] = (64, 128, 256, 512),
        convolutions: Sequence[int] = (2, 2, 3, 1),
        decoder: Sequence[int] = (256, 128, 64, 64),
    ) -> None:
        super().__init__()
        self.encoder = VGGLayers({name: encoder[int(name[4]) - 1] for name in layer_names(convolutions)})

        def layer(first: int, last: int) -> list[nn.Module]:
            return [nn.Conv2d(first, last, 3, padding=1, padding_mode="reflect"), nn.ReLU()]

        layers = layer(encoder[-1], decoder[0])
        for (coarse, fine), count in zip(pairwise(decoder), convolutions[-2::-1], strict=True):
            layers += [nn.Upsample(scale_factor=2), *(m for _ in range(count - 1) for m in layer(coarse, coarse))]
            layers += layer(coarse, fine)
        self.decoder = nn.Sequential(*layers, layer(decoder[-1], out_channels)[0])
        self.register_buffer("styles", torch.ones(targets, 2, 1, encoder[-1]))

    def restyled(self, image: Tensor, style: Tensor) -> Tensor:
        return adaptive_instance_norm(self.encoder(image, [DEEPEST])[DEEPEST], style)

    def forward(self, image: Tensor, route: int = 1) -> Tensor:
        return self.decoder(self.restyled(image, self.get_buffer("styles")[route - 1]))  # type: ignore[no-any-return]


class AdaINTrainer(TranslatorTrainer):
    """Only the decoder learns. Each step's style is a random image of the target."""

    def __init__(
        self,
        network: AdaIN,
        vgg: VGGFeatures,
        style_weight: float,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler,
        **trainer_args: Any,
    ) -> None:
        self.network, self.style_weight = network, style_weight
        self.optimizer, self.lr_scheduler = optimizer, lr_scheduler
        weights = {name: value for name, value in vgg.state_dict().items() if name.split(".")[1] <= DEEPEST}
        try:
            network.encoder.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{vgg.name}: does not fit AdaIN's encoder. Give VGG-16, or set network_args.") from error
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        source, target = self.direction(number)
        content, style = (self.batch(domain, random)["image"] for domain in (source, target))
        network = self.network
        with self.autocast():
            wanted = {layer: statistics(features) for layer, features in network.encoder(style, STYLE_LAYERS).items()}
            restyled = network.restyled(content, wanted[DEEPEST])
            features = network.encoder(network.decoder(restyled), STYLE_LAYERS)
        losses = {
            "content": F.mse_loss(features[DEEPEST].float(), restyled),
            "style": torch.stack([2 * F.mse_loss(statistics(features[n]), wanted[n]) for n in STYLE_LAYERS]).sum(),
        }
        self.descend(self.optimizer, losses["content"] + self.style_weight * losses["style"])
        self.lr_scheduler.step()

        share = 1 / math.ceil(number / len(self.directions))  # which keeps the mean over all rounds of directions
        network.get_buffer("styles")[target.route - 1].lerp_(wanted[DEEPEST].mean(dim=1, keepdim=True), share)
        return losses

    def stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
