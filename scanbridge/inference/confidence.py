"""How far to trust a mask, without labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from scanbridge.metrics.components import largest_component
from scanbridge.planning.plan import LabelPlan

# A scan is unfamiliar when what was found in it is less sure than this, or is less than this share of the usual volume.
LEAST_SURENESS = 0.6
LEAST_VOLUME = 0.03
TRACE = 0.25  # of the usual volume. Less of a structure that may be absent says nothing about the scan.


class Assessment(NamedTuple):
    """`confidence` runs from 0 to 1, and ranks a model's cases. It is not a calibrated Dice."""

    confidence: float
    unfamiliar: bool


def assess(probabilities: torch.Tensor, labels: Sequence[LabelPlan], voxel_volume: float) -> Assessment:
    """A structure's sureness is the Dice that its mask would reach if the network's probabilities were true.

    Args:
        probabilities: on the plan's grid, whose voxels hold `voxel_volume` millilitres.
    """
    mask = probabilities.max(dim=0).indices.cpu().numpy()
    sureness, volumes, expected = np.zeros((3, len(labels)))
    for index, label in enumerate(labels):
        probability, structure = probabilities[index + 1].cpu().numpy(), mask == index + 1
        structure = largest_component(structure) if label.one_piece else structure
        volume = structure.sum() * voxel_volume
        volumes[index] = volume if label.always_present or volume >= TRACE * label.volume else 0
        if structure.any():
            sureness[index] = 2 * probability[structure].sum() / (probability.sum() + structure.sum())
        elif not label.always_present:  # finding none may be right, unless it was a near thing
            sureness[index] = 1 - probability.max()
        expected[index] = label.volume * label.always_present

    # By volume, so that a scan that shows only some of the structures is not unfamiliar for that.
    of_found = np.average(sureness, weights=volumes) if volumes.any() else 1.0
    unfamiliar = bool(of_found < LEAST_SURENESS or volumes.sum() < LEAST_VOLUME * expected.sum())
    return Assessment(0.0 if unfamiliar else round(float(sureness.mean()), 4), unfamiliar)
