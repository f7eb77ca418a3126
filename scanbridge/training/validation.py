"""The source's validation curve. It informs the user, and chooses nothing."""

from __future__ import annotations

from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator

from scanbridge.common.masks import IGNORED, value_counts
from scanbridge.inference.inferer import SlabInferer
from scanbridge.sampling.cache import VolumeCache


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
        volume = self.dataset.volume(index)
        image, label = torch.from_numpy(np.array(volume.image)).to(self.state.device), cast(np.ndarray, volume.label)
        with self.mode(self.network):
            mask = self.inferer.segment(image, self.network, 0).mask
        # Counted by class, since MONAI's `MeanDice` needs a copy of the volume for each.
        drawn, shared = (
            value_counts(np.where(label == IGNORED, 0, mask)),
            value_counts(np.where(mask == label, mask, 0)),
        )
        self.dice += [[2 * shared.get(n, 0) / (drawn.get(n, 0) + size) for n, size in value_counts(label).items()]]

    def _summarise(self) -> None:
        """Over the structures that each label holds, and then over the cases."""
        cases, self.dice = [fmean(case) for case in self.dice if case], []
        self.state.metrics["validation_dice"] = fmean(cases or [0])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if len(self.dataset):
            super().run(global_epoch)
