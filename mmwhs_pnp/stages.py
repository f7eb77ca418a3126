"""The stages of the dilated residual segmenter. A standalone bundle holds copies of this file and `layers.py`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from .layers import ResidualBlock, Unit

STRIDE = 8
PAPER_CHANNELS = (16, 32, 64, 128, 256, 512)
PAPER_DROPOUT = 0.25


def dilated_stages(
    in_channels: int, out_channels: int, channels: Sequence[int], head_channels: int | None, dropout: float
) -> nn.ModuleDict:
    """The network of Fig. 2, stage by stage. It has no long skips, so that its front can be swapped."""
    c1, c2, c3, c4, c5, c6 = channels
    head_channels = head_channels or 8 * out_channels

    def two_blocks(first: int, last: int, dilation: int = 1) -> nn.Sequential:
        return nn.Sequential(
            ResidualBlock(first, last, dilation, dropout), ResidualBlock(last, last, dilation, dropout)
        )

    return nn.ModuleDict(
        {
            "conv1": nn.Conv2d(in_channels, c1, 3, padding=1, bias=False),
            "rm1": nn.Sequential(ResidualBlock(c1, c1, dropout=dropout), nn.MaxPool2d(2)),
            "rm2": nn.Sequential(ResidualBlock(c1, c2, dropout=dropout), nn.MaxPool2d(2)),
            "rm3": nn.Sequential(two_blocks(c2, c3), nn.MaxPool2d(2)),
            "rm4": two_blocks(c3, c4),
            "rm5": two_blocks(c4, c5),
            "rm6": two_blocks(c5, c5),
            "rm7": two_blocks(c5, c6),
            "drm8": two_blocks(c6, c6, dilation=2),
            "conv9": Unit(c6, c6, dropout=dropout),
            "conv10": Unit(c6, c6, dropout=dropout),
            "logits": nn.Sequential(
                nn.Conv2d(c6, head_channels * STRIDE**2, 3, padding=1, bias=False),
                nn.PixelShuffle(STRIDE),
                nn.Conv2d(head_channels, out_channels, 5, padding=2, bias=False),
            ),
        }
    )


def dilated_network(
    in_channels: int,
    out_channels: int,
    channels: Sequence[int] = PAPER_CHANNELS,
    head_channels: int | None = None,
    dropout: float = PAPER_DROPOUT,
) -> nn.Module:
    """Those stages in a row, as one route passes through them."""
    stages = dilated_stages(in_channels, out_channels, channels, head_channels, dropout)
    return nn.Sequential(OrderedDict(stages.items()))
