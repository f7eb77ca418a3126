"""Choosing where to compute."""

from __future__ import annotations

import torch

from scanbridge.errors import UserError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device: {str(name)!r} is not available here. Use cpu, or a GPU such as cuda:0.") from error
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
