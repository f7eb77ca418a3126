"""The dilated residual segmenter (section II-A)."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from mmwhs_pnp.layers import ResidualBlock, Unit
from mmwhs_pnp.router import PlugAndPlay

STRIDE = 8
PAPER_CHANNELS = (16, 32, 64, 128, 256, 512)


def dilated_stages(
    in_channels: int, out_channels: int, channels: Sequence[int], head_channels: int, dropout: float
) -> nn.ModuleDict:
    """The network of Fig. 2, stage by stage. It has no long skips, so that its front can be swapped."""
    c1, c2, c3, c4, c5, c6 = channels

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


class PnPAdaNet(PlugAndPlay):
    """The paper's segmenter with its adaptation modules. The input's height and width must be multiples of 8.

    Args:
        out_channels: classes, background included.
        in_channels: a slab's adjacent slices times its channels.
        targets: how many DAMs to hold.
        depth: the last stage that a DAM replaces.
        channels: widths of RM1, RM2, RM3, RM4, RM5-6 and RM7-Conv10.
        head_channels: width after upsampling. The default is the paper's 8 for each class.
        dropout: rate in every unit.
    """

    replayable = True  # see scanbridge.training.replay

    def __init__(
        self,
        out_channels: int,
        in_channels: int = 3,
        targets: int = 0,
        depth: str = "rm6",
        channels: Sequence[int] = PAPER_CHANNELS,
        head_channels: int | None = None,
        dropout: float = 0.25,
    ) -> None:
        source = dilated_stages(in_channels, out_channels, channels, head_channels or 8 * out_channels, dropout)
        c1, c2, c3, c4, c5, c6 = channels
        widths = dict(zip(source, (c1, c1, c2, c3, c4, c5, c5, c6, c6, c6, c6, out_channels), strict=True))
        super().__init__(source, list(source), in_channels, targets, depth, widths)

    def features(self, slabs: Tensor, route: int = 0) -> dict[str, Tensor]:
        """Every stage's output along a route, by stage name. The last is `logits`."""
        front = self.dam(route) if route else nn.ModuleDict()
        outputs, x = {}, slabs
        for name, shared in self.source.named_children():
            x = outputs[name] = (front[name] if name in front else shared)(x)  # noqa: SIM401 (a ModuleDict has no get)
        return outputs
