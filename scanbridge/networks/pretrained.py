"""Other people's pretrained weights, which training may start from or learn through. Segmenting needs none."""

from __future__ import annotations

import pickle
import re
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from torch import Tensor

from scanbridge.common.errors import DownloadError, UserError
from scanbridge.common.files import PathLike


def weights_file(source: PathLike, knob: str, advice: str | None = None) -> Path:
    """A file as it is, or the weights of a Hugging Face repository, downloaded once."""
    if Path(source).is_file():
        return Path(source)
    advice = f"Check the name and the connection, or {advice or f'give a file with --set {knob}=FILE.'}"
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
