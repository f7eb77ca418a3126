"""Telling domains apart by how their scans look."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from scanbridge.errors import UserError
from scanbridge.planning.plan import Appearance, DomainPlan

# Fat, the brightest tissue that every CT has below zero, is near -100 HU. Magnitude and z-scored images stay above.
HOUNSFIELD_BELOW = -50.0
SOFT_TISSUE_WINDOW = (-125.0, 275.0)  # HU
QUANTILES = (10, 25, 50, 75, 90)
# A few training scans understate how much a domain varies.
LEAST_SPREAD = 0.05
# In standard deviations: how far a scan may be from its domain, and how much farther the next domain must be.
FARTHEST = 4.0
CLEAR_MARGIN = 0.5
# How much nearer to a CT domain a scan without Hounsfield units may be, before it is suspected of being one.
RESCALED_MARGIN = 1.0


def _sample(voxels: np.ndarray) -> np.ndarray:
    """At most about 64 voxels along each axis, which is plenty for quantiles."""
    return voxels[tuple(slice(None, None, max(1, size // 64)) for size in voxels.shape)]


def is_hounsfield(voxels: np.ndarray) -> bool:
    values = _sample(voxels)
    inside = values[values > values.min()]  # the lowest value may be padding
    return bool(inside.size and np.percentile(inside, 1) < HOUNSFIELD_BELOW)


def appearance(voxels: np.ndarray, as_ct: bool = False) -> np.ndarray:
    """Quantiles of the tissue's brightness. They depend neither on the scale nor on how much air is in view.

    Args:
        as_ct: look at soft tissue only, so that a CT looks the same whether or not it was windowed.
    """
    values = _sample(voxels).ravel().astype(np.float64)
    values = values.clip(*SOFT_TISSUE_WINDOW) if as_ct else values
    low, high = np.percentile(values, [0.5, 99.5])
    values = np.clip((values - low) / ((high - low) or 1.0), 0, 1)
    tissue = values[values > 0.05]
    return np.percentile(tissue if tissue.size else values, QUANTILES)


def summarise(features: Sequence[np.ndarray]) -> Appearance:
    spread = np.maximum(np.std(features, axis=0), LEAST_SPREAD)
    return Appearance(mean=np.mean(features, axis=0).round(4).tolist(), spread=spread.round(4).tolist())


def recognise(
    voxels: np.ndarray,
    domains: Sequence[DomainPlan],
    path: object,
    measure: Callable[[np.ndarray], np.ndarray] = appearance,
) -> DomainPlan:
    """The domain that a scan belongs to. Raises where that is not clear, and would change the result."""
    hounsfield = is_hounsfield(voxels)
    features = measure(voxels)
    as_ct = appearance(voxels, as_ct=True) if hounsfield else features

    def distance(domain: DomainPlan, spread: ArrayLike | None = None) -> float:
        offset = (as_ct if domain.hounsfield else features) - domain.appearance.mean
        return float(np.sqrt(np.mean((offset / (domain.appearance.spread if spread is None else spread)) ** 2)))

    def is_ruled_out(rival: DomainPlan, nearest: DomainPlan) -> bool:
        lead = distance(rival) - distance(nearest)
        if hounsfield and not rival.hounsfield:  # it may be an MR that was shifted below zero
            return lead >= -CLEAR_MARGIN or distance(rival) > FARTHEST / 2
        if rival.hounsfield and not hounsfield:
            return lead >= -RESCALED_MARGIN and distance(nearest) <= FARTHEST
        # By its own spread alone, a varied domain would claim a uniform one's outliers.
        pooled = np.hypot(rival.appearance.spread, nearest.appearance.spread) / np.sqrt(2)
        pooled_lead = distance(rival, pooled) - distance(nearest, pooled)
        return min(lead, pooled_lead) >= CLEAR_MARGIN and distance(nearest) <= FARTHEST

    nearest = min((domain for domain in domains if domain.hounsfield == hounsfield), key=distance, default=None)
    if nearest is not None:
        rivals = [rival for rival in domains if (rival.route, rival.window) != (nearest.route, nearest.window)]
        if all(is_ruled_out(rival, nearest) for rival in rivals):
            return nearest
    names = ", ".join(domain.name for domain in domains)
    raise UserError(f"{path}: does not clearly look like one of the model's domains ({names}). Name it with --domain.")
