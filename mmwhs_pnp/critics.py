"""The feature critic D_f and the mask critic D_m (section II-C)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from mmwhs_pnp.layers import ResidualBlock, Unit
from mmwhs_pnp.router import PlugAndPlay
from mmwhs_pnp.stages import STRIDE
from scanbridge.common.errors import UserError, suggestion

Features = Mapping[str, Tensor]

# Taps that are computed from the logits, at full resolution.
PREDICTIONS = ("logits", "softmax", "argmax")


def critic_body(
    in_channels: int, layers: Sequence[Sequence[Any]], head: int, norm: str, dropout: float = 0.0
) -> nn.Sequential:
    """A stack of `["block", channels]` and `["unit", channels, kernel, stride]` layers that ends in one score.

    Args:
        head: the last convolution's kernel. Where it covers the whole map, as in the paper, it is a linear layer.
            A smaller one scores each place on its own.
        norm: `batch` as in the paper, or `spectral`, which bounds the critic without clipping its weights.
    """
    if norm not in ("batch", "spectral"):
        raise UserError(f"critic_norm must be batch or spectral, not {norm!r}.")
    body = nn.Sequential()
    for kind, channels, *shape in layers:
        layer = {"block": ResidualBlock, "unit": Unit}[kind]
        body.append(layer(in_channels, channels, *shape, dropout=dropout, norm=norm == "batch"))
        in_channels = channels
    body.append(nn.Conv2d(in_channels, 1, head, bias=norm != "batch"))
    if norm == "spectral":
        for convolution in [module for module in body.modules() if isinstance(module, nn.Conv2d)]:
            spectral_norm(convolution)
    return body


def prediction(features: Features, form: str) -> Tensor:
    logits = features["logits"]
    if form == "argmax":
        return logits.max(dim=1, keepdim=True).indices.to(logits.dtype)
    return logits.softmax(dim=1) if form == "softmax" else logits


class FeatureCritic(nn.Module):
    """Scores how much several levels of a segmenter's features look like the source's.

    Args:
        taps: stage names, or `logits`, `softmax` and `argmax`. One listed twice is given twice.
        upscale: the pixel shuffle that brings the deep taps towards the input's resolution: 8 in the paper. At 1 the
            critic works on their own coarse grid, and finer taps are averaged down to it.
        body: see `critic_body`.
    """

    def __init__(self, network: PlugAndPlay, taps: Sequence[str], upscale: int, **body: Any) -> None:
        super().__init__()
        widths = network.widths | {"softmax": network.widths["logits"], "argmax": 1}
        for tap in taps:
            if tap not in widths:
                raise UserError(f"taps: there is no tap {tap!r}. {suggestion(tap, widths)}")
            if tap not in PREDICTIONS and widths[tap] % upscale**2:
                raise UserError(f"taps: the {widths[tap]} channels of {tap!r} cannot be shuffled by {upscale}.")
        self.taps, self.upscale = list(taps), upscale
        channels = sum(widths[tap] if tap in PREDICTIONS else widths[tap] // upscale**2 for tap in taps)
        self.body = critic_body(channels, **body)

    def view(self, features: Features) -> Tensor:
        """The taps on one grid, stacked."""
        coarse = features["logits"].shape[-1] // STRIDE

        def on_grid(tap: str) -> Tensor:
            if tap in PREDICTIONS:
                return _at_width(prediction(features, tap), coarse * self.upscale)
            deep = _at_width(features[tap], coarse)
            return F.pixel_shuffle(deep, self.upscale) if self.upscale > 1 else deep

        return torch.cat([on_grid(tap) for tap in self.taps], dim=1)

    def forward(self, view: Tensor) -> Tensor:
        return self.body(view)  # type: ignore[no-any-return]


class MaskCritic(nn.Module):
    """Scores how much a prediction looks like one on the source.

    Args:
        sees: `logits` as in the paper, or `softmax`.
        body: see `critic_body`.
    """

    def __init__(self, network: PlugAndPlay, sees: str, **body: Any) -> None:
        super().__init__()
        if sees not in ("logits", "softmax"):
            raise UserError(f"mask_critic_sees must be logits or softmax, not {sees!r}.")
        self.sees = sees
        self.body = critic_body(network.widths["logits"], **body)

    def view(self, features: Features) -> Tensor:
        return prediction(features, self.sees)

    def forward(self, view: Tensor) -> Tensor:
        return self.body(view)  # type: ignore[no-any-return]


def score_both(critic: nn.Module, source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Under batch norm each domain needs a pass of its own, with its own statistics. Otherwise one is quicker."""
    if any(isinstance(module, nn.BatchNorm2d) for module in critic.modules()):
        return critic(source), critic(target)
    return tuple(critic(torch.cat([source, target])).split([len(source), len(target)]))


def _at_width(x: Tensor, width: int) -> Tensor:
    if x.shape[-1] < width:  # a user's network may go deeper than the paper's
        return F.interpolate(x, scale_factor=width // x.shape[-1])
    return x if x.shape[-1] == width else F.avg_pool2d(x, x.shape[-1] // width)
