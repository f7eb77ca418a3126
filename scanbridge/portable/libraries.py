"""Segmentation networks from MONAI, segmentation-models-pytorch and timm. All start from random weights.

The last two libraries are optional, so they are imported on demand.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F


def _plain(name: str) -> str:
    """A name comes from a plan, and timm would fetch one like `hf-hub:owner/name`."""
    if not name.isidentifier():
        raise ValueError(f"{name!r} is not a plain model name")
    return name


def unet(in_channels: int, out_channels: int, channels: Sequence[int], strides: Sequence[int]) -> nn.Module:
    # Batch norm, since instance norm would treat a whole slice differently from a training patch.
    # The default activation, PReLU, costs a tenth more time on a CPU.
    design = {"num_res_units": 2, "norm": "batch", "act": ("leakyrelu", {"negative_slope": 0.2, "inplace": True})}
    return UNet(2, in_channels, out_channels, channels, strides, **design)  # type: ignore[arg-type]


def deeplabv3plus(in_channels: int, out_channels: int, encoder: str, decoder_channels: int) -> nn.Module:
    from segmentation_models_pytorch import DeepLabV3Plus

    sizes = {"in_channels": in_channels, "classes": out_channels, "decoder_channels": decoder_channels}
    return DeepLabV3Plus(_plain(encoder), encoder_weights=None, **sizes)  # type: ignore[no-any-return]


class HRNetV2(nn.Module):
    """timm's HRNet with the segmentation head of Wang et al.: all branches at the finest size, then 1×1 layers."""

    def __init__(self, in_channels: int, out_channels: int, variant: str) -> None:
        import timm

        super().__init__()
        self.in_channels = in_channels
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

    def __prepare_scriptable__(self) -> nn.Module:
        """What `torch.jit.script` compiles in its place. It cannot compile timm's part, which can be traced."""
        twin = copy.deepcopy(self).eval()
        example = torch.zeros(1, self.in_channels, 64, 64).to(next(self.parameters()))
        twin.branches = torch.jit.trace(twin.branches, example, strict=False)
        return twin
