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
