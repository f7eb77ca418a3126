"""What a checkpoint or a cached scan depends on, in a form that can be compared."""

from __future__ import annotations

from functools import partial
from types import FunctionType
from typing import Any

import torch
from monai.transforms import Transform
from torch.nn.modules.loss import _Loss


def described(setting: Any) -> Any:
    """A setting as JSON. A loss, transform or optimiser stands for its class and its plain attributes."""
    if setting is None or isinstance(setting, bool | int | float | str):
        return setting
    if isinstance(setting, list | tuple):
        return [described(part) for part in setting]
    if isinstance(setting, dict):
        return {name: described(value) for name, value in setting.items()}
    if isinstance(setting, partial):
        return described([setting.func, setting.keywords])
    if isinstance(setting, type | FunctionType):
        return setting.__qualname__
    attributes = setting.defaults if isinstance(setting, torch.optim.Optimizer) else getattr(setting, "__dict__", {})
    nested = dict(setting.named_children()) if isinstance(setting, torch.nn.Module) else {}
    kept = bool | int | float | str | list | tuple | Transform | _Loss  # MONAI keeps its settings in nested ones
    plain = {name: v for name, v in (attributes | nested).items() if not name.startswith("_") and isinstance(v, kept)}
    return [type(setting).__name__, described(plain)]
