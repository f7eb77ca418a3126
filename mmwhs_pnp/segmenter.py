"""The dilated residual segmenter (section II-A)."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from mmwhs_pnp.router import PlugAndPlay
from mmwhs_pnp.stages import PAPER_CHANNELS, PAPER_DROPOUT, dilated_stages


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
        dropout: float = PAPER_DROPOUT,
    ) -> None:
        source = dilated_stages(in_channels, out_channels, channels, head_channels, dropout)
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
