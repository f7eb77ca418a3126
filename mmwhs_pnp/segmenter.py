"""The dilated residual segmenter (section II-A) and its plug-and-play adaptation modules (section II-B)."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from torch import Tensor, nn

from mmwhs_pnp.layers import ResidualBlock, Unit
from scanbridge.errors import UserError, suggestion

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


class PnPAdaNet(nn.Module):
    """The source segmenter, one domain adaptation module (DAM) for each target, and the router between them.

    Route 0 is the source network. Route `n` replaces its stages up to and including `depth` with DAM `n`.
    The input's height and width must be multiples of 8.

    Args:
        out_channels: classes, background included.
        in_channels: adjacent slices in a slab.
        targets: how many DAMs to hold.
        depth: the last stage that a DAM replaces.
        channels: widths of RM1, RM2, RM3, RM4, RM5-6 and RM7-Conv10.
        head_channels: width after upsampling. The default is the paper's 8 for each class.
        dropout: rate in every unit.
    """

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
        super().__init__()
        self.source = dilated_stages(in_channels, out_channels, channels, head_channels or 8 * out_channels, dropout)
        c1, c2, c3, c4, c5, c6 = channels
        self.widths = dict(zip(self.source, (c1, c1, c2, c3, c4, c5, c5, c6, c6, c6, c6, out_channels), strict=True))
        self.dams, self.depth = nn.ModuleList(), depth
        for route in range(1, targets + 1):
            self.plug_in(route, depth)

    def plug_in(self, route: int, depth: str | None = None) -> PnPAdaNet:
        """Give a route a fresh DAM: a copy of the source's stages up to and including `depth`."""
        names, depth = list(self.source), depth or self.depth
        if depth not in names:
            raise UserError(f"The adaptation depth {depth!r} is not a stage. {suggestion(depth, names)}")
        if not 1 <= route <= len(self.dams) + 1:
            raise UserError(f"Target {route} cannot be adapted before target {len(self.dams) + 1}.")
        dam = copy.deepcopy(nn.ModuleDict({name: self.source[name] for name in names[: names.index(depth) + 1]}))
        self.dams = nn.ModuleList([*self.dams[: route - 1], dam, *self.dams[route:]])
        if len({len(self.dam(other)) for other in range(1, len(self.dams) + 1)}) > 1:
            raise UserError(f"The model's other targets are not adapted at depth {depth!r}. Use one depth for all.")
        return self

    def dam(self, route: int) -> nn.ModuleDict:
        """The adaptation module of a target's route."""
        if not 1 <= route <= len(self.dams):
            raise ValueError(f"Route {route} has no adaptation module: this network has {len(self.dams)}.")
        return self.dams[route - 1]  # type: ignore[return-value]

    def features(self, slabs: Tensor, route: int = 0) -> dict[str, Tensor]:
        """Every stage's output along a route, by stage name. The last is `logits`."""
        front = self.dam(route) if route else self.source
        outputs, x = {}, slabs
        for name, shared in self.source.items():
            x = outputs[name] = (front[name] if name in front else shared)(x)  # noqa: SIM401 (a ModuleDict has no get)
        return outputs

    def forward(self, slabs: Tensor, route: int = 0) -> Tensor:
        return self.features(slabs, route)["logits"]
