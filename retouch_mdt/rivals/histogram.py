"""Histogram matching, the baseline that learns nothing beyond the plan's histograms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retouch_mdt.translator import Translator
from scanbridge.training.trainer import Losses, StepTrainer


class HistogramMatching(Translator):
    """The plan's histogram step alone, so the network itself changes nothing."""

    def __init__(self, targets: int, in_channels: int = 1, out_channels: int = 1) -> None:
        super().__init__()

    def translate(
        self, image: Tensor, starts: Mapping[int, Tensor], generators: Mapping[int, torch.Generator]
    ) -> list[Tensor]:
        return list(starts.values())

    def forward(self, image: Tensor, route: int = 0) -> Tensor:
        return image


class NothingToTrain(StepTrainer):
    """Its handlers still write the bundle."""

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        return {}

    def stateful(self) -> dict[str, Any]:
        return {}
