"""The networks of `scanbridge.portable`, with routes."""

from __future__ import annotations

from typing import Any

from torch import nn

from scanbridge.common.extras import require_extra
from scanbridge.portable import libraries
from scanbridge.portable.convnext import ConvNeXtSegmenter
from scanbridge.segmenters import Routes


def convnext(targets: int, **sizes: Any) -> nn.Module:
    return Routes(ConvNeXtSegmenter(**sizes), targets)


def unet(targets: int, **sizes: Any) -> nn.Module:
    return Routes(libraries.unet(**sizes), targets)


def deeplabv3plus(targets: int, **sizes: Any) -> nn.Module:
    require_extra("networks", "The network deeplabv3plus")
    return Routes(libraries.deeplabv3plus(**sizes), targets)


def hrnet(targets: int, **sizes: Any) -> nn.Module:
    require_extra("networks", "The network hrnet")
    return Routes(libraries.HRNetV2(**sizes), targets)
