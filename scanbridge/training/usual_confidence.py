"""How confident a trained network usually is, against which `segment` tells an unfamiliar scan."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from scanbridge.inference.inferer import SlabInferer
from scanbridge.metrics.confidence import structure_confidence
from scanbridge.planning.plan import Plan
from scanbridge.sampling.cache import VolumeCache

SLICES = 200  # of each domain's scans, after which no further scan is begun


@dataclass
class UsualConfidence:
    """Notes in a plan the median confidence of each domain that `datasets` hold. It reads no label."""

    datasets: Sequence[VolumeCache]
    network: nn.Module
    inferer: SlabInferer

    def __call__(self, plan: Plan) -> Plan:
        slices: Counter[str] = Counter()
        measured = defaultdict(list)
        for dataset in self.datasets:
            for index in np.random.RandomState(0).permutation(len(dataset)).tolist():
                name = dataset.data[index]["domain"]
                if slices[name] < SLICES:
                    image = np.array(dataset.volume(index).image)
                    slices[name] += image.shape[1]
                    if (confidence := self._measure(image, plan.domain(name).route, plan)) is not None:
                        measured[name].append(confidence)
        for name, values in measured.items():
            plan = plan.with_domain(name, usual_confidence=round(float(np.median(values)), 3))
        return plan

    def _measure(self, image: np.ndarray, route: int, plan: Plan) -> float | None:
        volume = torch.from_numpy(image).to(next(self.network.parameters()).device)
        with eval_mode(self.network):
            prediction = self.inferer.segment(volume, self.network, route)
        return structure_confidence(
            prediction.own_probabilities(plan.classes), plan.labels, prediction.grid.millilitres
        ).overall
