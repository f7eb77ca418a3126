"""The feature extraction network F: a pretrained VGG's convolutions, frozen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import PathLike
from scanbridge.devices import sent
from scanbridge.networks.pretrained import read_weights, weights_file

VGG16 = "timm/vgg16.tv_in1k"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CONVOLUTIONS_BY_BLOCK = {13: (2, 2, 3, 3, 3), 16: (2, 2, 4, 4, 4)}  # VGG-16 and VGG-19


class VGGLayers(nn.Module):
    """Frozen 3×3 convolutions in VGG's arrangement, whose activations have names such as `relu4_1`."""

    name = "VGG"

    def __init__(self, widths: Mapping[str, int], device: str | None = None) -> None:
        super().__init__()
        pairs = pairwise([3, *widths.values()])
        layers = (nn.Conv2d(first, last, 3, padding=1, device=device) for first, last in pairs)
        self.layers = nn.ModuleDict(dict(zip(widths, layers, strict=True))).requires_grad_(False)

    def forward(self, image: Tensor, wanted: Collection[str]) -> dict[str, Tensor]:
        """`image` is grey, from 0 to 1. Layers after the last wanted one are not run."""
        for name in wanted:
            if name not in self.layers:
                raise UserError(f"{self.name} has no layer {name!r}. {suggestion(name, self.layers)}")
        mean, spread = (sent(np.array(values), image).view(1, 3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
        x = ((image - mean) / spread).contiguous(memory_format=torch.channels_last)
        features: dict[str, Tensor] = {}
        for name, layer in self.layers.items():
            if len(features) == len(set(wanted)):
                break
            x = F.relu(layer(F.max_pool2d(x, 2) if name.endswith("_1") and name != "relu1_1" else x), inplace=True)
            if name in wanted:
                features[name] = x
        return features


def layer_names(counts: Sequence[int]) -> list[str]:
    """From the number of convolutions in each block."""
    return [f"relu{block}_{number}" for block, count in enumerate(counts, start=1) for number in range(1, count + 1)]


class VGGFeatures(VGGLayers):
    """A pretrained VGG-16 or VGG-19. There is no way to build it without weights.

    Args:
        source: a Hugging Face repository, or a file with torchvision's or timm's weight names.
    """

    def __init__(self, source: PathLike = VGG16) -> None:
        weights = read_weights(weights_file(source, "vgg"), "features.")
        indices = sorted({int(name.split(".")[1]) for name in weights})
        if len(indices) not in CONVOLUTIONS_BY_BLOCK:
            raise UserError(f"{source}: does not hold a plain VGG-16 or VGG-19. Give torchvision's or timm's weights.")
        names = dict(zip(layer_names(CONVOLUTIONS_BY_BLOCK[len(indices)]), indices, strict=True))
        super().__init__({name: len(weights[f"features.{index}.bias"]) for name, index in names.items()}, "meta")
        for name, index in names.items():
            state = {part: weights[f"features.{index}.{part}"] for part in ("weight", "bias")}
            self.layers[name].load_state_dict(state, assign=True)
        self.name = str(source) if not Path(source).is_file() else Path(source).name
        self.requires_grad_(False)
