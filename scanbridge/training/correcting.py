"""Learning from a few corrected cases, only if that helps on a corrected case which was not learned."""

from __future__ import annotations

import copy
import logging
from statistics import fmean
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from scanbridge.common.ranks import from_writer
from scanbridge.inference.inferer import SlabInferer
from scanbridge.networks.routes import trained_part
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.training.trainer import Losses, Notes
from scanbridge.training.validation import structure_dice

TESTED_AFTER = 0.25  # of the steps. It is early, so that the cases which were held out are still learned well.
MOST_HELD_OUT = 5
TOLERANCE = 0.005  # of Dice, by which a mask that was good already may change by chance
FEWEST_STEPS = 20  # after which a test means anything

logger = logging.getLogger(__name__)


class CorrectionTest:
    """Holds a third of the corrected cases out of training until `step`, and then compares two models on them."""

    def __init__(self, sampler: SlabSampler, inferer: SlabInferer, route: int, first_step: int, steps: int) -> None:
        self.sampler, self.inferer, self.route, self.outcome = sampler, inferer, route, Outcome()
        self.step, cases = first_step + int(TESTED_AFTER * steps), range(len(sampler.dataset))
        drawn = [index for index in cases if sampler.dataset.volume(index).points]
        self.held_out = drawn[1::3][:MOST_HELD_OUT] if self.step - first_step >= FEWEST_STEPS else []

    def withhold(self, number: int) -> None:
        self.sampler.withheld = self.held_out if number <= self.step else []

    def is_due(self, number: int) -> bool:
        return bool(self.held_out) and number == self.step

    def compare(self, before: nn.Module, after: nn.Module) -> None:
        old, new = from_writer([self._dice(network) for network in (before, after)])
        self.outcome.helps = new >= old - TOLERANCE
        result = "so it goes on with all of them" if self.outcome.helps else "so the model from before will be kept"
        start = f"On {len(self.held_out)} of the corrected cases, which it has not learned yet, training took the Dice"
        logger.info("%s from %.1f to %.1f, %s.", start, 100 * old, 100 * new, result)

    def _dice(self, network: nn.Module) -> float:
        volumes = map(self.sampler.dataset.volume, self.held_out)
        with eval_mode(network):
            return fmean(fmean(structure_dice(each, self.inferer, network, self.route).values()) for each in volumes)


class Outcome(Notes):
    helps = True  # until a test says otherwise. A single case cannot be held out.


class FineTuner(SupervisedStepTrainer):
    """Trains on corrected cases alone.

    Args:
        keep: the share of the way back to their start by which the weights are moved in the end. A few cases teach
            their own quirks along with the correction, and the blend keeps mostly the latter.
    """

    def __init__(self, keep: float, test_inferer: SlabInferer, **args: Any) -> None:
        super().__init__(**args)
        self.keep, self.before = keep, copy.deepcopy(self.network)
        self.test = CorrectionTest(self.sampler, test_inferer, self.route, 0, args["max_epochs"])

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        self.test.withhold(number)
        return super().step(number, random)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        output = super()._iteration(engine, batchdata)
        if self.test.is_due(self.state.iteration):
            self.test.compare(self.before, self._blend(copy.deepcopy(self.network)))
        if self.state.iteration == self.state.max_epochs:
            kept = self._blend(self.network) if self.test.outcome.helps else self.before
            self.network.load_state_dict(kept.state_dict())
        return output

    @torch.no_grad()
    def _blend(self, network: nn.Module) -> nn.Module:
        start = trained_part(self.before, self.route).state_dict()
        for name, value in trained_part(network, self.route).state_dict().items():
            if value.is_floating_point():
                value.lerp_(start[name], self.keep)
        return network

    def stateful(self) -> dict[str, Any]:
        return super().stateful() | {"test": self.test.outcome}
