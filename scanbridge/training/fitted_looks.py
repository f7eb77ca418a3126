"""Training on the source with looks as strong as the shift to the targets needs."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.networks import eval_mode
from monai.transforms import Randomizable
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from scanbridge.common.ranks import from_writer
from scanbridge.inference.inferer import SlabInferer
from scanbridge.networks.routes import routed, weights_along
from scanbridge.sampling.cache import VolumeCache
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.training.teacher import judged_scans, label_free_score, patches_in
from scanbridge.training.trainer import Losses, Notes

LOOKS_AT = (0.15, 0.3, 0.45)  # of the steps
LEARNED = 0.5  # the source's score from which a comparison means something. The last one counts in any case.
JUDGED_SHARE = 0.04  # for each patch that is trained on, so many of each domain's are judged
WARM_UP, SETTLING_RATE = 0.05, 0.25
MOST_JUDGED = 1500  # patches' worth

logger = logging.getLogger(__name__)


class FittedLooksTrainer(SupervisedStepTrainer):
    """Begins with mild looks, and goes over to the sampler's own strong ones if it turns out to know a target badly.

    Strong looks hide what a structure's brightness says. That is a loss where the domains differ little, and for
    the source itself. So the targets' routes keep a copy of that network, and the source's settles on mild looks again.

    Args:
        least_share: of the source's label-free score, which every target must reach for the looks to stay mild.
        settling_share: of the steps, at the end.
    """

    def __init__(
        self,
        targets: Sequence[VolumeCache],
        judge: SlabInferer,
        mild_looks: Randomizable,
        least_share: float,
        settling_share: float,
        **args: Any,
    ) -> None:
        super().__init__(**args)
        self.targets, self.judge, self.least_share = targets, judge, least_share
        self.mild_looks, self.strong_looks, self.shift = mild_looks, self.sampler.appearance, Shift()
        steps = args["max_epochs"]
        self.settles_after = _first_part(steps, settling_share)
        self.looks_at = {1 + int(share * steps) for share in LOOKS_AT}
        self.patches, self.seconds_a_patch = self._patches_in(steps), 0.0

    def _patches_in(self, steps: int) -> float:
        return min(MOST_JUDGED, JUDGED_SHARE * steps * self.sampler.batch_size)

    def other_seconds(self, steps: int) -> float:
        """There are one to three comparisons, so two are allowed for."""
        sizes = (patches_in(each, self.judge.plan, range(len(each))) for each in (self.sampler.dataset, *self.targets))
        return 2 * self.seconds_a_patch * sum(min(size, self._patches_in(steps)) for size in sizes)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        """Comparing is no part of a step, whose time a budget multiplies."""
        if (
            (number := self.state.iteration) in self.looks_at
            and number > 1
            and self.targets
            and not self.shift.is_large
        ):
            self._measure_shift(is_last=number == max(self.looks_at))
        return super()._iteration(engine, batchdata)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        is_strong = self.shift.is_large and number <= self.settles_after
        self.sampler.appearance = self.strong_looks if is_strong else self.mild_looks
        losses = super().step(number, random)
        if number == (self.settles_after if self.shift.is_large else self.state.max_epochs):
            for dam in routed(self.network).dams:
                dam.load_state_dict(weights_along(self.network, 0))
        return losses

    def _measure_shift(self, is_last: bool) -> None:
        source = self._score(self.sampler.dataset)
        if source < LEARNED and not is_last:
            return
        target = min(map(self._score, self.targets))
        self.shift.is_large = target <= self.least_share * source
        looks = "strong" if self.shift.is_large else "mild"
        logger.info(
            "The label-free score is %.2f on the source and %.2f on the target: %s looks.", source, target, looks
        )

    def _score(self, dataset: VolumeCache) -> float:
        started, judged = time.perf_counter(), judged_scans(dataset, self.judge.plan, self.patches)
        with eval_mode(self.network):
            score = label_free_score(dataset, self.judge, self.network, self.patches)
        self.seconds_a_patch = (time.perf_counter() - started) / patches_in(dataset, self.judge.plan, judged)
        return from_writer(score)

    def stateful(self) -> dict[str, Any]:
        network = routed(self.network)
        parts = {"network": nn.ModuleDict({"source": network.source}), "routes": network.dams, "shift": self.shift}
        return super().stateful() | parts


class Shift(Notes):
    is_large = False


def _first_part(steps: int, settling_share: float) -> int:
    return steps - int(settling_share * steps)


def settling_schedule(optimizer: Optimizer, steps: int, settling_share: float) -> LambdaLR:
    """The rate warms up and falls along a cosine, and then does so again, lower, for the settling."""
    first = _first_part(steps, settling_share)

    def factor(step: int) -> float:
        peak, share = (1.0, step / first) if step < first else (SETTLING_RATE, (step - first) / max(1, steps - first))
        return peak * min(0.1 + share / WARM_UP, (1 + math.cos(math.pi * share)) / 2)

    return LambdaLR(optimizer, factor)
