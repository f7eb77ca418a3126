"""The optimiser of the paper preset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from scanbridge.common.extras import require_extra


def rmsprop_tf(parameters: Iterable[nn.Parameter], **settings: Any) -> Optimizer:
    """RMSprop as TensorFlow computes it, which the authors' code used. PyTorch's own takes larger first steps."""
    require_extra("networks", "The paper preset's optimiser")
    from timm.optim import RMSpropTF

    return RMSpropTF(parameters, **settings)
