"""Telling domains apart by how their scans look."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from scanbridge.errors import UserError
from scanbridge.planning.plan import Appearance, DomainPlan

# Fat, the brightest tissue that every CT has below zero, is near -100 HU. Magnitude and z-scored images stay above.
HOUNSFIELD_BELOW = -50.0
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
    return bool(np.percentile(_sample(voxels), 1) < HOUNSFIELD_BELOW)


def appearance(voxels: np.ndarray) -> np.ndarray:
    """Quantiles of the tissue's brightness. They depend neither on the scale nor on how much air is in view."""
    values = _sample(voxels).ravel().astype(np.float64)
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
    features = measure(voxels)

    def distance(domain: DomainPlan) -> float:
        return float(np.sqrt(np.mean(((features - domain.appearance.mean) / domain.appearance.spread) ** 2)))

    hounsfield = is_hounsfield(voxels)
    nearest = min((domain for domain in domains if domain.hounsfield == hounsfield), key=distance, default=None)
    if nearest is not None:
        # Hounsfield units rule out the other modalities. Their absence does not rule out a CT that was rescaled.
        margins = [
            (distance(rival) - distance(nearest), CLEAR_MARGIN if rival.hounsfield == hounsfield else -RESCALED_MARGIN)
            for rival in domains
            if (rival.route, rival.window) != (nearest.route, nearest.window) and (rival.hounsfield or not hounsfield)
        ]
        if all(lead >= needed and distance(nearest) <= FARTHEST for lead, needed in margins):
            return nearest
    names = ", ".join(domain.name for domain in domains)
    raise UserError(f"{path}: does not clearly look like one of the model's domains ({names}). Name it with --domain.")
