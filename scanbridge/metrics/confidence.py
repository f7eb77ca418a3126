"""How confident the network is of a mask, without labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scanbridge.common.masks import largest_component
from scanbridge.planning.signature import LabelPlan
from scanbridge.prediction import Probabilities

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
    probabilities: Probabilities, labels: Sequence[LabelPlan], voxel_volume: float
) -> StructureConfidence:
    """`voxel_volume` is in millilitres."""
    mask, greatest = probabilities.mask(), probabilities.greatest().numpy()
    sums, peaks = probabilities.sums_and_peaks()
    confidence, volumes = np.zeros((2, len(labels)))
    for index, usual in enumerate(label.usual for label in labels):
        structure = largest_component(mask == index + 1) if usual.one_piece else mask == index + 1
        voxels = np.count_nonzero(structure)
        volume = voxels * voxel_volume
        volumes[index] = volume if usual.always_present or volume >= TRACE * usual.volume else 0
        if voxels:
            confidence[index] = 2 * greatest[structure].sum() / (sums[index + 1] + voxels)
        elif not usual.always_present:  # finding none may be right, unless it was a near thing
            confidence[index] = 1 - peaks[index + 1]
    return StructureConfidence(confidence, volumes)


def is_unfamiliar(found: StructureConfidence, labels: Sequence[LabelPlan], usual: float | None = None) -> bool:
    """`usual` is the overall confidence of the domain's training scans, where that was measured."""
    least = LEAST_CONFIDENCE
    if usual is not None:
        least = max(least, min(1 - SHORTFALL_FACTOR * (1 - usual), usual - SHORTFALL_MARGIN))
    expected = sum(label.usual.volume for label in labels if label.usual.always_present)
    return bool((found.overall or 1.0) < least or found.volumes.sum() < LEAST_VOLUME * expected)


def familiarity(probabilities: Probabilities, labels: Sequence[LabelPlan], voxel_volume: float) -> float:
    """From 0 to 1: how surely and how fully the structures were found."""
    found = structure_confidence(probabilities, labels, voxel_volume)
    fullness = np.minimum(1, 2 * found.volumes / [label.usual.volume for label in labels])
    return float(np.mean(found.confidence * fullness))
