"""Keeping a structure's size in the target near its size in the source, as far as that is a firm fact.

A network that meets a new scanner often draws too little or too much everywhere, which self-training would make worse.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from scanbridge.planning.signature import Anatomy, LabelPlan
from scanbridge.prediction import Probabilities

MOST_SPREAD = (
    0.6  # of the logarithms of the source's volumes. A structure that varies more, as lesions do, has no size.
)
BIASES = np.linspace(-2, 2, 17)
BIAS_SPREAD = 1.5
# How far two domains' median log volumes differ even if all masks are right: a little, and by a share of the spread.
LEAST_SHIFT, SHIFT_SHARE = 0.1, 0.5
TAILS = 4  # degrees of freedom. A size that is far off, such as a child's, is more likely true than a network's error.


def size_biases(scans: Sequence[Probabilities], labels: Sequence[LabelPlan], millilitres: float) -> torch.Tensor:
    """For each class, what to add to its logit in the whole domain. `millilitres` is a voxel's volume."""
    biases = torch.zeros(1 + len(labels))
    for number, label in enumerate(labels, start=1):
        if label.usual.volume_spread <= MOST_SPREAD:
            volumes = millilitres * np.array([_voxels_by_bias(scan, number) for scan in scans])
            biases[number] = _likeliest_bias(volumes[volumes[:, len(BIASES) // 2] > 0], label.usual)
    return biases


def with_biases(scan: Probabilities, biases: torch.Tensor) -> Probabilities:
    if not biases.any():
        return scan
    weighted = (chunk * biases.exp()[:, None, None, None] for chunk in scan.chunks())
    return Probabilities.joined((chunk / chunk.sum(dim=0)).to(scan.values.dtype) for chunk in weighted)


def _voxels_by_bias(scan: Probabilities, number: int) -> np.ndarray:
    """How many voxels the class would win with each of `BIASES`."""
    own = torch.from_numpy(scan.of_class(number))
    possible = own > math.exp(-BIASES.max()) * scan.greatest()
    first, second = torch.cat([scan.values[:, possible].float(), torch.zeros(1, int(possible.sum()))]).topk(2, dim=0)[0]
    own = own[possible].float()
    leads = (own / torch.where(own < first, first, second)).log().numpy()
    return np.array([np.count_nonzero(leads + bias > 0) for bias in BIASES])


def _likeliest_bias(volumes: np.ndarray, usual: Anatomy) -> float:
    """A small bias is likelier than a large one, so the size changes only where the network is unsure of it."""
    if not len(volumes):
        return 0.0
    error = np.log(np.maximum(np.median(volumes, axis=0) / usual.volume, 1e-3))
    variance = LEAST_SHIFT**2 + usual.volume_spread**2 * (SHIFT_SHARE**2 + 1 / len(volumes))
    surprise = (BIASES / BIAS_SPREAD) ** 2 + (TAILS + 1) * np.log1p(error**2 / variance / TAILS)
    return float(BIASES[surprise.argmin()])
