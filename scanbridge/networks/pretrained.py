"""Other people's pretrained weights, which training may start from or learn through. Segmenting needs none."""

from __future__ import annotations

import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from torch import Tensor

from scanbridge.common.errors import DownloadError, UserError
from scanbridge.common.files import PathLike

# The translators' defaults. That of an encoder is with its network, in bundles/networks.json.
PINS = {
    "timm/vgg16.tv_in1k": {
        "revision": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "sha256": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    },
    "timm/inception_v3.tv_in1k": {
        "revision": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        "sha256": "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    },
}


def weights_file(source: PathLike, knob: str, advice: str | None = None, pin: Mapping[str, str] | None = None) -> Path:
    """A file as it is, or the weights of a Hugging Face repository, downloaded once.

    Args:
        pin: the `revision` to download, so that a later upload changes nothing, and the `sha256` that it must have.
    """
    if Path(source).is_file():
        return Path(source)
    pin, advice = pin or PINS.get(str(source), {}), advice or f"give a file with --set {knob}=FILE."
    remedy = f"Check the name and the connection, or {advice}"
    if not re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", str(source)) or Path(source).suffix in (".pt", ".pth", ".safetensors"):
        raise UserError(f"{source}: neither a weights file nor a hub name. {remedy}")
    try:
        path = Path(hf_hub_download(str(source), "model.safetensors", revision=pin.get("revision")))
    except Exception as error:  # the hub's client raises a wide family, which changes between its versions
        raise DownloadError(f"{source}: its pretrained weights could not be downloaded. {remedy}") from error
    if pin:
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != pin["sha256"]:
                raise DownloadError(
                    f"{path.resolve()}: is damaged or altered, since its SHA-256 is not that of {source}. "
                    f"Delete it and repeat the command to download it again, or {advice}"
                )
    return path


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
