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


def domain_score(scans: Sequence[Overlaps], plan: Plan) -> float:
    """From 0 to 1: the views' agreement on a domain's scans, times how usual the structures' sizes are there."""
    kept, shared, drawn = np.moveaxis(np.array(scans), 1, 0)
    millilitres, scores = np.prod(plan.geometry.spacing) / 1000, []
    for index, label in enumerate(plan.labels):
        sizes = kept[:, index]
        if label.usual.always_present:
            agreement = np.mean([scan.agreement[index] for scan in scans])
        else:  # such as fluid, of which a scan may have any amount, or none
            agreement, sizes = shared[:, index].sum() / max(drawn[:, index].sum(), 1), sizes[sizes > 0]
        ratio = max(np.median(sizes) * millilitres / label.usual.volume if sizes.size else 0, 1e-6)
        slack = max(ORGAN_SLACK if label.usual.always_present else LESION_SLACK, np.exp(label.usual.volume_spread / 2))
        scores.append(agreement * min(1, slack * min(ratio, 1 / ratio)) ** 0.5)
    return float(np.mean(scores))
