"""How far a prediction and its second opinions agree, which says how good its mask is without any label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scanbridge.common.masks import largest_component
from scanbridge.planning.plan import Plan
from scanbridge.planning.signature import LabelPlan
from scanbridge.prediction import Prediction

# How many times larger or smaller than in the source a structure may be, before that counts against a network.
ORGAN_SLACK, LESION_SLACK = 1.25, 2.0


class Overlaps(NamedTuple):
    """For each structure, counts of voxels on the plan's grid.

    Attributes:
        kept: in the prediction's mask, as it is saved: only the largest piece of a structure that is one piece.
        shared: of those, how many an opinion draws too.
        drawn: the mean of all that the two draw, stray pieces included.
    """

    kept: np.ndarray
    shared: np.ndarray
    drawn: np.ndarray

    @property
    def agreement(self) -> np.ndarray:
        """A Dice from 0 to 1, which is 0 where neither draws anything."""
        return np.asarray(self.shared / np.maximum(self.drawn, 1))


def overlaps_of(prediction: Prediction, labels: Sequence[LabelPlan]) -> Overlaps:
    """The mean over its opinions. Without any, it is compared with itself."""
    others, counts = [opinion.mask for opinion in prediction.opinions] or [prediction.mask], []
    for number, label in enumerate(labels, start=1):
        one = prediction.mask == number
        kept, theirs = largest_component(one) if label.usual.one_piece else one, (mask == number for mask in others)
        each = [[np.count_nonzero(part) for part in (kept, kept & other, one, other)] for other in theirs]
        counts.append(np.mean(each, axis=0))
    kept, shared, *drawn = np.array(counts).T
    return Overlaps(kept, shared, np.mean(drawn, axis=0))


def domain_agreement(scans: Sequence[Overlaps], plan: Plan) -> float:
    """From 0 to 1: the mean Dice between the masks of a domain's scans and their second opinions."""
    return float(np.mean(_agreements(scans, plan.labels)))


def domain_score(scans: Sequence[Overlaps], plan: Plan) -> float:
    """That agreement, lowered for each structure whose median size is far from the source's."""
    millilitres, factors = np.prod(plan.geometry.spacing) / 1000, []
    for usual, sizes in zip((x.usual for x in plan.labels), np.array([scan.kept for scan in scans]).T, strict=True):
        sizes = sizes if usual.always_present else sizes[sizes > 0]
        ratio = max(np.median(sizes) * millilitres / usual.volume if sizes.size else 0, 1e-6)
        slack = max(ORGAN_SLACK if usual.always_present else LESION_SLACK, np.exp(usual.volume_spread / 2))
        factors.append(min(1, slack * min(ratio, 1 / ratio)) ** 0.5)
    return float(np.mean(_agreements(scans, plan.labels) * factors))


def _agreements(scans: Sequence[Overlaps], labels: Sequence[LabelPlan]) -> np.ndarray:
    """A structure that may be absent, such as fluid, is pooled over the scans, so that a speck weighs little."""
    each, pooled = np.mean([scan.agreement for scan in scans], axis=0), Overlaps(*np.sum(scans, axis=0)).agreement
    return np.where([label.usual.always_present for label in labels], each, pooled)
