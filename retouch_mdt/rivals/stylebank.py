"""StyleBank (Chen et al., CVPR 2017): an auto-encoder, with one convolution for each style at its bottleneck."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from monai.networks.blocks import Convolution
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retouch_mdt.losses import DomainLoss
from retouch_mdt.network import FilterBank
from retouch_mdt.translator import Translator, TranslatorTrainer
from retouch_mdt.vgg import VGGFeatures
from scanbridge.networks import place
from scanbridge.training.trainer import Losses

CONTENT_LAYER = "relu4_2"
STYLE_STEPS = 2  # for each step of the auto-encoder
# The paper scales the auto-encoder's gradient to the size of the styles'. Both are always above this, and Adam
# ignores the common scale.
GRADIENT_SIZE = 1e-2


class StyleBank(Translator):
    """Route 0 is the auto-encoder."""

    def __init__(
        self, targets: int, in_channels: int = 1, out_channels: int = 1, channels: Sequence[int] = (32, 64, 128, 256)
    ) -> None:
        super().__init__()

        def unit(first: int, last: int, **shape: Any) -> nn.Module:
            return Convolution(2, first, last, act="relu", norm=("instance", {"affine": True}), **shape)

        steps = list(zip(pairwise(channels), (2, 2, 1), strict=True))
        self.encoder = nn.Sequential(
            unit(in_channels, channels[0], kernel_size=9), *(unit(*pair, strides=stride) for pair, stride in steps)
        )
        self.banks = nn.ModuleList(FilterBank(channels[-1]) for _ in range(targets))
        self.decoder = nn.Sequential(
            *(unit(*pair[::-1], strides=stride, is_transposed=True) for pair, stride in steps[::-1]),
            nn.Conv2d(channels[0], out_channels, 9, padding=4),
        )

    def forward(self, image: Tensor, route: int = 0) -> Tensor:
        features = self.encoder(image)
        return self.decoder(self.banks[route - 1](features) if route else features)  # type: ignore[no-any-return]


class StyleBankTrainer(TranslatorTrainer):
    """Two steps through a bank with the perceptual loss, and then one that only rebuilds its input."""

    def __init__(
        self,
        network: StyleBank,
        vgg: VGGFeatures,
        style_loss: DomainLoss,
        style_weight: float,
        smoothness_weight: float,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler,
        **trainer_args: Any,
    ) -> None:
        self.network, self.vgg, self.style_loss = network, place(vgg, trainer_args["device"]), style_loss
        self.weights = {"identity": 1.0, "content": 1.0, "style": style_weight, "variation": smoothness_weight}
        self.optimizer, self.lr_scheduler = optimizer, lr_scheduler
        super().__init__(**trainer_args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        rounds, turn = divmod(number, STYLE_STEPS + 1)
        source, target = self.direction(number - rounds if turn else rounds)
        batch = self.batch(source, random)
        with self.autocast():
            if turn:
                losses = self._perceptual(batch, self.batch(target, random), target.route)
            else:
                losses = {"identity": F.mse_loss(self.network(batch["image"]).float(), batch["image"])}
        loss: Any = sum(self.weights[name] * value for name, value in losses.items())
        self.descend(self.optimizer, loss, GRADIENT_SIZE)
        self.lr_scheduler.step()
        return losses

    def _perceptual(self, content: dict[str, Tensor], style: dict[str, Tensor], route: int) -> Losses:
        result, gram_loss = self.network(content["image"], route), self.style_loss
        features = self.vgg(result, {*gram_loss.layers, CONTENT_LAYER})
        wanted = self.vgg(content["image"], [CONTENT_LAYER])[CONTENT_LAYER]
        grams = gram_loss.grams(self.vgg(style["image"], gram_loss.layers), gram_loss.masks(style["label"]))
        return {
            "content": F.mse_loss(features[CONTENT_LAYER].float(), wanted.float()),
            "style": gram_loss(features, gram_loss.masks(content["label"]), grams),
            "variation": result.float().diff(dim=2).abs().mean() + result.float().diff(dim=3).abs().mean(),
        }

    def stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
