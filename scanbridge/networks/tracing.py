"""MONAI's `ckpt_export` and `onnx_export` call a network without a route, which would give the source's."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from scanbridge.common.errors import UserError
from scanbridge.planning.plan import Plan

REMEDY = (
    "Write one domain's network with scanbridge export MODEL --format standalone --domain NAME, and convert that "
    "bundle. For ONNX, or for a translator, scanbridge export MODEL --format onnx writes every domain's graph."
)


def guard_routes(network: nn.Module, plan: Plan) -> None:
    """Make the network refuse to be compiled, or traced without a route if it has several."""
    network.__prepare_scriptable__ = _refuse_scripting  # type: ignore[assignment]
    if plan.extra_routes:
        network.register_forward_pre_hook(_refuse_tracing, with_kwargs=True)


def _refuse_scripting() -> None:
    raise UserError(f"TorchScript cannot compile a network with routes. {REMEDY}")


def _refuse_tracing(network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if len(args) + len(kwargs) < 2 and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        raise UserError(f"The network has a route for each domain, and a trace would keep only the source's. {REMEDY}")
