"""The feature extraction network F: a pretrained VGG's convolutions, frozen."""

from __future__ import annotations

import pickle
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from scanbridge.errors import DownloadError, UserError, suggestion
from scanbridge.files import PathLike

VGG16 = "timm/vgg16.tv_in1k"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CONVOLUTIONS_BY_BLOCK = {13: (2, 2, 3, 3, 3), 16: (2, 2, 4, 4, 4)}  # VGG-16 and VGG-19


def weights_file(source: PathLike, knob: str) -> Path:
    """A file as it is, or the weights of a Hugging Face repository, downloaded once."""
    if Path(source).is_file():
        return Path(source)
    advice = f"Check the name and the connection, or give a file with --set {knob}=FILE."
    if not re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", str(source)) or Path(source).suffix in (".pt", ".pth", ".safetensors"):
        raise UserError(f"{source}: neither a weights file nor a hub name. {advice}")
    try:
        return Path(hf_hub_download(str(source), "model.safetensors"))
    except Exception as error:  # the hub's client raises a wide family, which changes between its versions
        raise DownloadError(f"{source}: its pretrained weights could not be downloaded. {advice}") from error


def read_weights(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, from a safetensors or PyTorch file."""
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                names = file.keys()
                return {name: file.get_tensor(name) for name in names if name.startswith(prefix)}
        weights = torch.load(path, map_location="cpu", weights_only=True)
        return {name: value for name, value in weights.items() if name.startswith(prefix)}
    except (SafetensorError, RuntimeError, EOFError, OSError, AttributeError, pickle.UnpicklingError) as error:
        raise UserError(f"{path}: damaged, or not a file of weights. Download it again.") from error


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
        mean, spread = (image.new_tensor(values).view(1, 3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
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
