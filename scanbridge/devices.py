"""Choosing where to compute."""

from __future__ import annotations

import logging
from functools import cache

import numpy as np
import torch
from torch.nn import functional as F

from scanbridge.common.errors import UserError
from scanbridge.portable.slabs import CPU_PIXELS

MOST_PIXELS = 2**23
BYTES_A_PIXEL = 8192  # of free memory. PnP-AdaNet's network at the paper's size needs about a quarter of that.

logger = logging.getLogger(__name__)


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the GPU if there is one that works."""
    if name is None:
        return _default_device()
    if fault := _fault_of(name):
        raise UserError(
            f"--device: {str(name)!r} is not available here ({fault}). Use cpu, or a GPU such as cuda:0 that the "
            "installed PyTorch supports."
        )
    return torch.device(name)


@cache
def _default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _fault_of("cuda"):
        logger.warning(
            "warning: PyTorch cannot compute on the GPU (%s), so the CPU is used. If no other program is holding the "
            "GPU, install a build of PyTorch that supports it from pytorch.org.",
            fault,
        )
    return torch.device("cpu" if fault else "cuda")


def _fault_of(name: str | torch.device) -> str | None:
    """Why a convolution fails there. A GPU that PyTorch has no kernels for is "available", and allocates memory too."""
    try:
        pixel = torch.ones(1, 1, 1, 1, device=name)
        F.conv2d(pixel, pixel).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None


def sent(values: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    """As a tensor of `like`'s type and device."""
    return to_device(torch.from_numpy(np.ascontiguousarray(values)).to(like.dtype), like.device)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for a GPU to finish its work, so that the next batch is made while it computes."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


def pixels_at_once(device: torch.device) -> int:
    """For a pass without gradients. A CPU is fastest while they fit its cache, and a GPU with as many as it holds."""
    if device.type != "cuda":
        return CPU_PIXELS
    return int(np.clip(torch.cuda.mem_get_info(device)[0] // BYTES_A_PIXEL, CPU_PIXELS, MOST_PIXELS))


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
