"""How far two views of a scan agree, which says how good its mask is without any label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from scanbridge.common.masks import largest_component
from scanbridge.metrics.likeliest import likeliest
from scanbridge.planning.plan import LabelPlan, Plan

# How many times larger or smaller than in the source a structure may be, before that counts against a network.
ORGAN_SLACK, LESION_SLACK = 1.25, 2.0


class Overlaps(NamedTuple):
    """For each structure, counts of voxels on the plan's grid.

    Attributes:
        kept: in the first view's mask, as it is saved: only the largest piece of a structure that is one piece.
        shared: of those, how many the second view draws too.
        drawn: the mean of all that the two views draw, stray pieces included.
    """

    kept: np.ndarray
    shared: np.ndarray
    drawn: np.ndarray

    @property
    def agreement(self) -> np.ndarray:
        """A Dice from 0 to 1, which is 0 where neither view draws anything."""
        return np.asarray(self.shared / np.maximum(self.drawn, 1))


def overlaps_of(first: Tensor, second: Tensor, labels: Sequence[LabelPlan]) -> Overlaps:
    """From two views' probabilities."""
    masks, counts = [likeliest(each).cpu().numpy() for each in (first, second)], []
    for number, label in enumerate(labels, start=1):
        one, other = (mask == number for mask in masks)
        kept = largest_component(one) if label.one_piece else one
        counts.append([np.count_nonzero(each) for each in (kept, kept & other, one, other)])
    kept, shared, *drawn = np.array(counts, dtype=float).T
    return Overlaps(kept, shared, np.mean(drawn, axis=0))


def domain_score(scans: Sequence[Overlaps], plan: Plan) -> float:
    """From 0 to 1: the views' agreement on a domain's scans, times how usual the structures' sizes are there."""
    kept, shared, drawn = np.moveaxis(np.array(scans), 1, 0)
    millilitres, scores = np.prod(plan.geometry.spacing) / 1000, []
    for index, label in enumerate(plan.labels):
        sizes = kept[:, index]
        if label.always_present:
            agreement = np.mean([scan.agreement[index] for scan in scans])
        else:  # such as fluid, of which a scan may have any amount, or none
            agreement, sizes = shared[:, index].sum() / max(drawn[:, index].sum(), 1), sizes[sizes > 0]
        ratio = max(np.median(sizes) * millilitres / label.volume if sizes.size else 0, 1e-6)
        slack = max(ORGAN_SLACK if label.always_present else LESION_SLACK, np.exp(label.volume_spread / 2))
        scores.append(agreement * min(1, slack * min(ratio, 1 / ratio)) ** 0.5)
    return float(np.mean(scores))
