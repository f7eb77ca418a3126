"""How confident the network is of a mask, without labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from scanbridge.common.masks import largest_component
from scanbridge.metrics.likeliest import likeliest
from scanbridge.planning.plan import LabelPlan, Plan

# A scan is unfamiliar when the confidence in what was found is below this, or its volume below this share of usual.
LEAST_CONFIDENCE = 0.6
LEAST_VOLUME = 0.03
# Or when its confidence falls short of 1 this many times as far as usual, and also this much farther.
SHORTFALL_FACTOR, SHORTFALL_MARGIN = 3, 0.1
TRACE = 0.25  # of the usual volume. Less of a structure that may be absent says nothing about the scan.


class StructureConfidence(NamedTuple):
    """For each structure, the Dice that its mask would reach if the network's probabilities were true, and its ml."""

    confidence: np.ndarray
    volumes: np.ndarray

    @property
    def overall(self) -> float | None:
        """By volume, so that a scan that shows only some of the structures does not count as unfamiliar for that."""
        return float(np.average(self.confidence, weights=self.volumes)) if self.volumes.any() else None


def structure_confidence(
    probabilities: torch.Tensor, labels: Sequence[LabelPlan], voxel_volume: float
) -> StructureConfidence:
    """`probabilities` are on the plan's grid, whose voxels hold `voxel_volume` millilitres."""
    mask = likeliest(probabilities).cpu().numpy()
    confidence, volumes = np.zeros((2, len(labels)))
    for index, label in enumerate(labels):
        probability, structure = probabilities[index + 1].cpu().numpy(), mask == index + 1
        structure = largest_component(structure) if label.one_piece else structure
        volume = structure.sum() * voxel_volume
        volumes[index] = volume if label.always_present or volume >= TRACE * label.volume else 0
        if structure.any():
            confidence[index] = 2 * probability[structure].sum() / (probability.sum() + structure.sum())
        elif not label.always_present:  # finding none may be right, unless it was a near thing
            confidence[index] = 1 - probability.max()
    return StructureConfidence(confidence, volumes)


def is_unfamiliar(found: StructureConfidence, labels: Sequence[LabelPlan], usual: float | None = None) -> bool:
    """`usual` is the overall confidence of the domain's training scans, where that was measured."""
    least = LEAST_CONFIDENCE
    if usual is not None:
        least = max(least, min(1 - SHORTFALL_FACTOR * (1 - usual), usual - SHORTFALL_MARGIN))
    expected = sum(label.volume for label in labels if label.always_present)
    return bool((found.overall or 1.0) < least or found.volumes.sum() < LEAST_VOLUME * expected)


def familiarity(probabilities: torch.Tensor, plan: Plan, step: int = 1) -> float:
    """From 0 to 1: how surely and how fully the structures were found, on every `step`-th slice."""
    found = structure_confidence(probabilities, plan.labels, step * float(np.prod(plan.geometry.spacing)) / 1000)
    fullness = np.minimum(1, 2 * found.volumes / [label.volume for label in plan.labels])
    return float(np.mean(found.confidence * fullness))
