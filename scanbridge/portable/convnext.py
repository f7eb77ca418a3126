"""The default network: a ConvNeXt encoder (Liu et al. 2022) that starts from ImageNet weights, and a light decoder.

The encoder is written out, with timm's names for its weights, so that segmenting needs neither timm nor torchvision.
The `forward` methods keep to what TorchScript can compile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPSILON = 1e-6
BACKGROUND_LOGIT = 4.0


class PixelNorm(nn.LayerNorm):
    """Layer norm over each pixel's channels."""

    def forward(self, x: Tensor) -> Tensor:
        normed = F.layer_norm(x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias, self.eps)
        return normed.permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.conv_dw.requires_grad_(False)  # these pretrained filters suit any image, and learning them is slow
        self.norm = nn.LayerNorm(width, EPSILON)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.gamma = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        change = self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm(self.conv_dw(x).permute(0, 2, 3, 1)))))
        return torch.addcmul(x.permute(0, 2, 3, 1), change, self.gamma).permute(0, 3, 1, 2)


class Stage(nn.Sequential):
    def __init__(self, before: int | None, width: int, depth: int) -> None:
        super().__init__()
        if before:
            self.downsample = nn.Sequential(PixelNorm(before, EPSILON), nn.Conv2d(before, width, 2, stride=2))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))


class Encoder(nn.Module):
    """Gives features at a quarter of the input's size, an eighth, and so on."""

    def __init__(self, in_channels: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(in_channels, widths[0], 4, stride=4), PixelNorm(widths[0], EPSILON))
        self.stages = nn.ModuleList(Stage(*sizes) for sizes in zip([None, *widths[:-1]], widths, depths, strict=True))

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> None:
        """From a timm classifier, which may have more stages. Raises KeyError or RuntimeError if it does not fit."""
        own, first = self.state_dict(), "stem.0.weight"
        # timm stores the smaller ConvNeXts' linear layers as 1×1 convolutions.
        taken = {name: weights[name].flatten(1) if own[name].ndim == 2 else weights[name] for name in own}
        if (channels := own[first].shape[1]) != 3:  # each input then gets an equal share of the grey filters
            taken[first] = taken[first].sum(dim=1, keepdim=True).repeat(1, channels, 1, 1) / channels
        self.load_state_dict(taken)


def _unit(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class ConvNeXtSegmenter(nn.Module):
    """The encoder starts at a quarter of the size, so a shallow branch at half the size supplies thin structures.

    Args:
        decoder: its widths, from half the input's size down to the encoder's last stage.
    """

    replayable = True  # see scanbridge.training.replay

    def __init__(
        self, in_channels: int, out_channels: int, widths: Sequence[int], depths: Sequence[int], decoder: Sequence[int]
    ) -> None:
        super().__init__()
        self.encoder = Encoder(in_channels, widths, depths)
        self.detail = _unit(in_channels, decoder[0], kernel=4, stride=2)
        self.across = nn.ModuleList(
            nn.Sequential(PixelNorm(width, EPSILON), nn.Conv2d(width, narrow, 1))
            for width, narrow in zip(widths, decoder[1:], strict=True)
        )
        self.upward = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(decoder))
        self.merge = nn.ModuleList(_unit(width, width) for width in decoder[:-1])
        self.head = nn.Sequential(nn.Conv2d(decoder[0], 4 * out_channels, 3, padding=1), nn.PixelShuffle(2))
        self._expect_background()

    def _expect_background(self) -> None:
        """Otherwise it may come to mark a small structure by the mere absence of features, and never grow sure."""
        nn.init.constant_(self.head.get_parameter("0.bias")[:4], BACKGROUND_LOGIT)

    def reset_decoder(self) -> None:
        for part in (self.detail, self.across, self.upward, self.merge, self.head):
            for layer in part.modules():
                if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.LayerNorm):
                    layer.reset_parameters()
        self._expect_background()

    def forward(self, slabs: Tensor) -> Tensor:
        features, levels = self.encoder(slabs), [self.detail(slabs)]
        for index, across in enumerate(self.across):
            levels.append(across(features[index]))
        x = levels[-1]
        for level in range(len(levels) - 2, -1, -1):
            # TorchScript can neither reverse a list of modules nor index it by a variable.
            for index, (upward, merge) in enumerate(zip(self.upward, self.merge)):  # noqa: B905
                if index == level:
                    x = merge(F.interpolate(upward(x), scale_factor=2.0) + levels[level])
        return self.head(x)  # type: ignore[no-any-return]
