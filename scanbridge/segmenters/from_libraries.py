"""Segmentation networks from MONAI, segmentation-models-pytorch and timm. All start from random weights.

The last two libraries are an extra, so they are imported on demand.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F

from scanbridge.common.extras import require_extra
from scanbridge.segmenters import Routes


def _plain(name: str) -> str:
    """A name comes from a plan, and timm would fetch one like `hf-hub:owner/name`."""
    if not name.isidentifier():
        raise ValueError(f"{name!r} is not a plain model name")
    return name


def unet(
    in_channels: int, out_channels: int, targets: int, channels: Sequence[int], strides: Sequence[int]
) -> nn.Module:
    # Batch norm, since instance norm would treat a whole slice differently from a training patch.
    # The default activation, PReLU, costs a tenth more time on a CPU.
    design = {"num_res_units": 2, "norm": "batch", "act": ("leakyrelu", {"negative_slope": 0.2, "inplace": True})}
    return Routes(UNet(2, in_channels, out_channels, channels, strides, **design), targets)  # type: ignore[arg-type]


def deeplabv3plus(in_channels: int, out_channels: int, targets: int, encoder: str, decoder_channels: int) -> nn.Module:
    require_extra("networks", "The network deeplabv3plus")
    from segmentation_models_pytorch import DeepLabV3Plus

    sizes = {"in_channels": in_channels, "classes": out_channels, "decoder_channels": decoder_channels}
    return Routes(DeepLabV3Plus(_plain(encoder), encoder_weights=None, **sizes), targets)


class HRNetV2(nn.Module):
    """timm's HRNet with the segmentation head of Wang et al.: all branches at the finest size, then 1×1 layers."""

    def __init__(self, in_channels: int, out_channels: int, variant: str) -> None:
        require_extra("networks", "The network hrnet")
        import timm

        super().__init__()
        self.branches = timm.create_model(
            _plain(variant), features_only=True, feature_location="", out_indices=(1, 2, 3, 4), in_chans=in_channels
        )
        width = sum(self.branches.feature_info.channels())  # type: ignore[operator,union-attr]
        self.head = nn.Sequential(
            nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, out_channels, 1)
        )

    def forward(self, slabs: Tensor) -> Tensor:
        levels = self.branches(slabs)
        stacked = torch.cat([F.interpolate(level, levels[0].shape[2:], mode="bilinear") for level in levels], dim=1)
        return F.interpolate(self.head(stacked), slabs.shape[2:], mode="bilinear")


def hrnet(in_channels: int, out_channels: int, targets: int, variant: str) -> nn.Module:
    return Routes(HRNetV2(in_channels, out_channels, variant), targets)
