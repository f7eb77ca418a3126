"""Choosing where to compute."""

from __future__ import annotations

import logging
from functools import cache

import torch
from torch.nn import functional as F

from scanbridge.errors import UserError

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


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
