"""The base of every trainer."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np
import torch
from monai.engines import Trainer
from torch import nn
from torch.optim import Optimizer

from scanbridge.common import ranks
from scanbridge.common.errors import DivergedError, UserError
from scanbridge.devices import has_bfloat16
from scanbridge.planning.plan import Plan

Losses = dict[str, torch.Tensor]

RANK_STRIDE = 1_000_003  # between the ranks' seeds, so that no rank repeats a run with a neighbouring seed


def diverged(step: int, sign: str) -> DivergedError:
    return DivergedError(
        f"Training diverged at step {step}: {sign}. The last checkpoint is intact, and the same command resumes from "
        "it. If it diverges again, start a new run with a lower learning_rate."
    )


class Notes:
    """Plain values that a trainer decides on as it goes, and that a checkpoint must hold."""

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class HandlerGroup:
    """Handlers that have ids of their own, as one entry of `train#handlers`, where MONAI takes no references.

    None stands for one that a stage does not use.
    """

    def __init__(self, handlers: Sequence[Any]) -> None:
        self.handlers = handlers

    def attach(self, trainer: Trainer) -> None:
        for handler in filter(None, self.handlers):
            handler.attach(trainer)


class StepTrainer(Trainer):
    """A MONAI trainer whose epoch is one step, and whose randomness depends on the seed and the step's number alone.

    So a run can stop after any step and resume to the very same weights. Subclasses write `step` and `stateful`,
    and change weights through `descend`, which also keeps several processes in agreement.

    Args:
        max_epochs: the number of steps.
        amp: whether `autocast` computes in bfloat16, which unlike float16 needs no loss scaling. By default it
            does where the device can.
    """

    def __init__(
        self,
        device: torch.device,
        max_epochs: int,
        seed: int,
        amp: bool | None = None,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        if not isinstance(max_epochs, int) or max_epochs < 1:
            raise UserError(f"steps must be a whole number of at least 1, not {max_epochs!r}.")
        if not isinstance(amp, bool | None):
            raise UserError(f"amp must be true or false, not {amp!r}.")
        self.seed, self.mixed_precision = seed, has_bfloat16(device) if amp is None else amp
        self.step_seconds: list[float] = []
        self.while_running = ExitStack()  # for what handlers hold until the run ends, however it does
        super().__init__(device, max_epochs, [None], handlers=train_handlers, decollate=False)

    def run(self) -> None:  # type: ignore[override]
        with self.while_running:
            super().run()

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        """Do the update with this number, counted from 1, and return what to log."""
        raise NotImplementedError

    def stateful(self) -> dict[str, Any]:
        """Everything with a `state_dict` that a checkpoint must hold."""
        raise NotImplementedError

    def rehearse(self) -> None:
        """Take a first step, only to see that it works."""
        self.step(1, np.random.RandomState(0))

    def other_seconds(self, steps: int) -> float:
        """Judging by this run, the time that one of so many steps would spend between its steps."""
        return 0.0

    def noted_in(self, plan: Plan) -> Plan:
        """The plan to store, with whatever the training has found out."""
        return plan

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.state.device.type, torch.bfloat16, enabled=self.mixed_precision)

    def generator(self, *numbers: int) -> np.random.RandomState:
        """A generator that depends on the seed, the rank and these numbers alone."""
        return np.random.RandomState([(self.seed + RANK_STRIDE * ranks.rank()) % 2**32, *numbers])

    def descend(self, optimizer: Optimizer, loss: torch.Tensor, most_gradient: float | None = None) -> None:
        """One update of the optimiser's own parameters. Those that `loss` does not reach get no gradient, and stay."""
        parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        optimizer.zero_grad(set_to_none=True)
        loss.backward(inputs=parameters)
        ranks.average(parameter.grad for parameter in parameters if parameter.grad is not None)
        if most_gradient:
            nn.utils.clip_grad_norm_(parameters, most_gradient)
        optimizer.step()

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        started, number = time.perf_counter(), self.state.iteration
        random = self.generator(number)
        torch.manual_seed(random.randint(2**31))
        results = {name: loss.detach().clone() for name, loss in self.step(number, random).items()}
        modules = [part for part in self.stateful().values() if isinstance(part, nn.Module)]
        # Summed in float64, so that the frozen statistics, on which all ranks agree, stay the same to the bit.
        ranks.average(chain(results.values(), *(module.buffers() for module in modules)), torch.float64)
        values = torch.stack([loss.float().reshape(()) for loss in results.values()]).tolist() if results else []
        losses = dict(zip(results, values, strict=True))  # read at once, since each reading waits for a GPU
        for name, value in losses.items():
            if not math.isfinite(value):
                raise diverged(number, f"{name} is {value}")
        self.step_seconds.append(time.perf_counter() - started)
        return losses
