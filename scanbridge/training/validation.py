"""The source's validation curve. It informs the user, and chooses nothing."""

from __future__ import annotations

from typing import Any

import torch
from monai.engines import Evaluator
from monai.handlers import MeanDice
from monai.networks import one_hot

from scanbridge.common.masks import IGNORED
from scanbridge.inference.inferer import SlabInferer
from scanbridge.sampling.cache import VolumeCache


class DiceValidator(Evaluator):
    """Mean Dice of whole cached volumes, on the plan's grid. With too few cases to spare one, it does nothing."""

    def __init__(
        self, device: torch.device, dataset: VolumeCache, network: torch.nn.Module, inferer: SlabInferer
    ) -> None:
        metrics: Any = {"validation_dice": MeanDice(include_background=False)}
        super().__init__(device, range(len(dataset)), key_val_metric=metrics, decollate=False)
        self.dataset, self.network, self.inferer = dataset, network, inferer
        dataset.fill()

    def _iteration(self, engine: Any, index: Any) -> Any:
        item = {key: value.as_tensor()[None].to(self.state.device) for key, value in self.dataset[index].items()}
        with self.mode(self.network):
            probabilities = self.inferer.segment(item["image"][0], self.network, 0)[None]
        # The background is not scored, so a voxel that is background in both counts for nothing.
        mask = probabilities.max(dim=1, keepdim=True).indices.masked_fill(item["label"] == IGNORED, 0)
        classes = probabilities.shape[1]
        return one_hot(mask, classes), one_hot(item["label"].clamp(min=0), classes)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if len(self.dataset):
            super().run(global_epoch)
