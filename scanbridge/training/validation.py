"""Dice on the source's validation cases. It informs the user and calibrates the estimates, and chooses nothing."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator
from monai.networks import eval_mode

from scanbridge.common.masks import IGNORED, largest_component, value_counts
from scanbridge.inference.inferer import SlabInferer
from scanbridge.planning.plan import Plan
from scanbridge.sampling.cache import Volume, VolumeCache


def structure_dice(volume: Volume, inferer: SlabInferer, network: torch.nn.Module, route: int) -> dict[int, float]:
    """For each class that the label holds, of the mask that `segment` would keep, but on the plan's grid."""
    image = torch.from_numpy(np.array(volume.image)).to(next(network.parameters()).device)
    mask, label = inferer.segment(image, network, route).mask, cast(np.ndarray, volume.label)
    for number, planned in enumerate(inferer.plan.labels, start=1):
        if planned.usual.one_piece:
            mask[(mask == number) & ~largest_component(mask == number)] = 0
    # Counted by class, since MONAI's `MeanDice` needs a copy of the volume for each.
    drawn, shared = value_counts(np.where(label == IGNORED, 0, mask)), value_counts(np.where(mask == label, mask, 0))
    return {n: 2 * shared.get(n, 0) / (drawn.get(n, 0) + size) for n, size in value_counts(label).items()}


@dataclass
class HeldOutDice:
    """Notes in a plan how well a route draws each structure in the validation cases, for the domains that take it."""

    dataset: VolumeCache
    network: torch.nn.Module
    inferer: SlabInferer
    route: int

    def __call__(self, plan: Plan) -> Plan:
        volumes = map(self.dataset.volume, range(len(self.dataset)))
        with eval_mode(self.network):
            cases = [structure_dice(volume, self.inferer, self.network, self.route) for volume in volumes]
        if not any(cases):
            return plan
        # There may be only one case, so the mean of all structures counts as a further case of each.
        overall = fmean(dice for case in cases for dice in case.values())
        each = [round(fmean([overall, *(case[n] for case in cases if n in case)]), 3) for n in range(1, plan.classes)]
        for domain in plan.domains:
            plan = plan.with_domain(domain.name, held_out_dice=each) if domain.route == self.route else plan
        return plan


class DiceValidator(Evaluator):
    """Mean Dice of whole cached volumes, on the plan's grid. With too few cases to spare one, it does nothing."""

    def __init__(
        self, device: torch.device, dataset: VolumeCache, network: torch.nn.Module, inferer: SlabInferer
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset, self.network, self.inferer = dataset, network, inferer
        self.dice: list[list[float]] = []
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarise)
        dataset.fill()

    def _iteration(self, engine: Any, index: Any) -> Any:
        with self.mode(self.network):
            self.dice.append(list(structure_dice(self.dataset.volume(index), self.inferer, self.network, 0).values()))

    def _summarise(self) -> None:
        """Over the structures that each label holds, and then over the cases."""
        cases, self.dice = [fmean(case) for case in self.dice if case], []
        self.state.metrics["validation_dice"] = fmean(cases or [0])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if len(self.dataset):
            super().run(global_epoch)
