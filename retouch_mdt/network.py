"""MDT-Net (section 2.3): one encoder-decoder, and transfer modules for each domain that it translates to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from retouch_mdt.translator import Translator
from scanbridge.devices import to_device

Levels = list[Tensor]
Noise = Tensor | torch.Generator | None  # white noise itself, or where to draw it from


def convolution(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """There is no norm, so a training strip is treated exactly as it would be inside a whole B-scan."""
    layer = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(layer.weight, a=0.2)
    return nn.Sequential(layer, nn.LeakyReLU(0.2, inplace=True))


class DenseTransfer(nn.Module):
    """Densely connected convolutions whose result is added to the features.

    Args:
        noise: whether to feed it a channel of white noise, from which it can make speckle that the source lacks.
    """

    def __init__(self, channels: int, layers: int, growth: int, noise: bool) -> None:
        super().__init__()
        self.noise = noise
        widths = [channels + noise + growth * index for index in range(layers + 1)]
        self.layers = nn.ModuleList(convolution(width, growth) for width in widths[:-1])
        self.merge = nn.Conv2d(widths[-1], channels, 1)

    def forward(self, features: Tensor, noise: Noise = None) -> Tensor:
        stack = features
        if self.noise:
            if not isinstance(noise, Tensor):
                drawn = torch.randn(len(features), 1, *features.shape[2:], generator=noise)  # alike on every device
                noise = to_device(drawn.to(features.dtype), features.device)
            stack = torch.cat([stack, noise.expand_as(features[:, :1])], dim=1)
        for layer in self.layers:
            stack = torch.cat([stack.contiguous(memory_format=torch.channels_last), layer(stack)], dim=1)
        return features + self.merge(stack)  # type: ignore[no-any-return]


class FilterBank(nn.Conv2d):
    """StyleBank's transfer module: a single convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, bias=False)

    def forward(self, features: Tensor, noise: Noise = None) -> Tensor:
        return super().forward(features)


class MDTNet(Translator):
    """Route 0 is the identity branch, f_d(f_e(I)). Route X is the transfer branch, f_d(t_X(f_e(I))).

    Images run from 0 to 1, and may have any size.

    Args:
        targets: how many domains it translates to.
        channels: the encoder's width at each level. Each level halves the resolution and has its own transfer module.
        dense_layers, growth, noise: see `DenseTransfer`.
        dense, adds_residual: False gives the ablations MDT-Net_S, with a `FilterBank`, and MDT-Net_D.
    """

    def __init__(
        self,
        targets: int,
        in_channels: int = 1,
        out_channels: int = 1,
        channels: Sequence[int] = (32, 64, 128, 256),
        dense_layers: int = 4,
        growth: Sequence[int] = (16, 32, 32, 64),
        noise: bool = False,
        dense: bool = True,
        adds_residual: bool = True,
    ) -> None:
        super().__init__()
        self.noise_channels, self.adds_residual = len(channels) * noise * dense, adds_residual
        self.encoder = nn.ModuleList([convolution(in_channels, channels[0], 5)])
        self.encoder.extend(convolution(fine, coarse, stride=2) for fine, coarse in pairwise(channels))
        self.transfers = nn.ModuleList(
            nn.ModuleList(
                DenseTransfer(c, dense_layers, g, noise) if dense else FilterBank(c)
                for c, g in zip(channels, growth, strict=True)
            )
            for _ in range(targets)
        )
        self.narrow = nn.ModuleList(convolution(coarse, fine, 1) for fine, coarse in pairwise(channels))
        self.decoder = nn.ModuleList(convolution(fine, fine) for fine in channels[:-1])
        self.residual = nn.Conv2d(channels[0], out_channels, 3, padding=1)
        # Training starts from "change nothing".
        nn.init.zeros_(self.residual.weight)
        nn.init.zeros_(self.residual.get_parameter("bias"))

    def encode(self, image: Tensor) -> Levels:
        levels, x = [], 4 * image - 1  # tissue and background then have about unit spread around zero
        for stage in self.encoder:
            levels.append(x := stage(x))
        return levels

    def transfer(self, levels: Levels, route: int, noise: Noise = None) -> Levels:
        """A tensor of noise has the image's size, and a channel for each level."""
        if route == 0:
            return levels
        modules: nn.ModuleList = self.transfers[route - 1]  # type: ignore[assignment]
        return [
            module(features, noise[:, n : n + 1, :: 2**n, :: 2**n] if isinstance(noise, Tensor) else noise)
            for n, (module, features) in enumerate(zip(modules, levels, strict=True))
        ]

    def decode(self, levels: Levels, image: Tensor) -> Tensor:
        x = levels[-1]
        for level in reversed(range(len(self.decoder))):
            upsampled = F.interpolate(self.narrow[level](x), levels[level].shape[2:], mode="bilinear")
            x = self.decoder[level](upsampled + levels[level])
        return (image if self.adds_residual else 0) + self.residual(x) / 4  # type: ignore[no-any-return]

    def translate(
        self, image: Tensor, starts: Mapping[int, Tensor], generators: Mapping[int, torch.Generator]
    ) -> list[Tensor]:
        levels = self.encode(image)
        return [self.decode(self.transfer(levels, route, generators[route]), start) for route, start in starts.items()]

    def forward(self, image: Tensor, route: int = 0, noise: Noise = None) -> Tensor:
        return self.decode(self.transfer(self.encode(image), route, noise), image)
