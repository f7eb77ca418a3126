"""Keeping part of what a model knew, when it is fine-tuned on a few cases."""

from __future__ import annotations

import copy

import torch
from ignite.engine import Engine, Events
from torch import nn


class BlendWithStart:
    """After the last step, moves `module`'s weights `share` of the way back to where they started.

    A few cases teach their own quirks along with the correction, and the blend keeps mostly the latter.
    List it before `Checkpoints`, so that the last checkpoint holds the blend.
    """

    def __init__(self, module: nn.Module, share: float) -> None:
        self.module, self.share, self.start = module, share, copy.deepcopy(module.state_dict())

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self)

    @torch.no_grad()
    def __call__(self, trainer: Engine) -> None:
        if trainer.state.iteration == trainer.state.max_epochs:
            for name, value in self.module.state_dict().items():
                if value.is_floating_point():
                    value.lerp_(self.start[name], self.share)
