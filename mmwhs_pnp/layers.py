"""The two building blocks that the segmenter and the critics share."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional as F

LEAK = 0.2


class Unit(nn.Sequential):
    """Convolution, dropout, batch norm and leaky ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 3,
        stride: int = 1,
        dilation: int = 1,
        dropout: float = 0.0,
        norm: bool = True,
        activate: bool = True,
    ) -> None:
        padding = dilation * (kernel // 2)
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=not norm),
            nn.Dropout(dropout) if dropout else nn.Identity(),
            nn.BatchNorm2d(out_channels) if norm else nn.Identity(),
            nn.LeakyReLU(LEAK, inplace=True) if activate else nn.Identity(),
        )


class ResidualBlock(nn.Module):
    """Two 3×3 units and a shortcut, which is zero-padded where the channels grow."""

    def __init__(
        self, in_channels: int, out_channels: int, dilation: int = 1, dropout: float = 0.0, norm: bool = True
    ) -> None:
        super().__init__()
        if out_channels < in_channels:
            raise ValueError(f"A residual block cannot narrow from {in_channels} to {out_channels} channels.")
        self.added_channels, self.leak = out_channels - in_channels, LEAK  # TorchScript reads no global
        self.units = nn.Sequential(
            Unit(in_channels, out_channels, dilation=dilation, dropout=dropout, norm=norm),
            Unit(out_channels, out_channels, dilation=dilation, dropout=dropout, norm=norm, activate=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = F.pad(x, (0, 0, 0, 0, 0, self.added_channels)) if self.added_channels > 0 else x
        return F.leaky_relu(self.units(x) + shortcut, self.leak, inplace=True)
