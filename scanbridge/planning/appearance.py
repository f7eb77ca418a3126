"""Telling domains apart by how their scans look."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.io.hounsfield import (
    AIR,
    REMEDY,
    UnitsError,
    is_hounsfield,
    may_be_ct,
    require_hounsfield,
    sample,
    value_range,
)
from scanbridge.planning.plan import Appearance, DomainPlan

SOFT_TISSUE_WINDOW = (-125.0, 275.0)  # HU
QUANTILES = (10, 25, 50, 75, 90)
# A few training scans understate how much a domain varies.
LEAST_SPREAD = 0.05
# In standard deviations: how far a scan may be from its domain, and how much farther the next domain must be.
FARTHEST = 4.0
CLEAR_MARGIN = 0.5
# How much nearer to a CT domain a scan without Hounsfield units may be, before it is suspected of being one.
RESCALED_MARGIN = 1.0
WINDOWED_AIR = 0.1  # the least share of a windowed CT's voxels that have its lowest value
ADAPT_IT = " If it is from another scanner, run scanbridge adapt --from MODEL --target SCANS --out RUN."
NOISE_FLOOR = 0.2  # the least share of an MR's other voxels that lie just above its lowest value


def appearance(voxels: np.ndarray, as_ct: bool = False) -> np.ndarray:
    """Quantiles of the tissue's brightness. They depend neither on the scale nor on how much air is in view.

    Args:
        as_ct: look at soft tissue only, so that a CT looks the same whether or not it was windowed.
    """
    values = sample(voxels).ravel().astype(np.float64)
    values = values.clip(*SOFT_TISSUE_WINDOW) if as_ct else values
    low, high = np.percentile(values, [0.5, 99.5])
    values = np.clip((values - low) / ((high - low) or 1.0), 0, 1)
    tissue = values[values > 0.05]
    return np.percentile(tissue if tissue.size else values, QUANTILES)


def summarise(features: Sequence[np.ndarray]) -> Appearance:
    spread = np.maximum(np.std(features, axis=0), LEAST_SPREAD)
    return Appearance(mean=np.mean(features, axis=0).round(4).tolist(), spread=spread.round(4).tolist())


def recognise(
    voxels: np.ndarray, domains: Sequence[DomainPlan], path: object, modality: str | None = None
) -> DomainPlan:
    """The domain of a scan, by its first channel. Raises where that is not clear, and would change the result."""
    hounsfield, features = is_hounsfield(voxels, modality), appearance(voxels)
    as_ct = appearance(voxels, as_ct=True) if hounsfield else features

    def distance(domain: DomainPlan, spread: ArrayLike | None = None) -> float:
        return deviation(as_ct if domain.hounsfield else features, domain.appearance, spread)

    def is_ruled_out(rival: DomainPlan, nearest: DomainPlan) -> bool:
        lead = distance(rival) - distance(nearest)
        if hounsfield and not rival.hounsfield:  # it may be an MR that was shifted below zero
            return modality == "CT" or lead >= -CLEAR_MARGIN or distance(rival) > FARTHEST / 2
        if rival.hounsfield and not hounsfield:
            return modality == "MR" or distance(nearest) <= FARTHEST
        if rival.added or nearest.added:  # it was adapted from the other, so either route is a fair choice
            return distance(nearest) <= FARTHEST
        # By its own spread alone, a varied domain would claim a uniform one's outliers.
        pooled = np.hypot(rival.appearance.spread, nearest.appearance.spread) / np.sqrt(2)
        pooled_lead = distance(rival, pooled) - distance(nearest, pooled)
        return min(lead, pooled_lead) >= CLEAR_MARGIN and distance(nearest) <= FARTHEST

    candidates = [domain for domain in domains if domain.hounsfield == hounsfield]
    if hounsfield and not candidates and voxels.min() < AIR + 100:
        # A z-scored domain may have been planned on CT with an offset, which reading has since taken off.
        candidates = [domain for domain in domains if distance(domain) <= FARTHEST / 2]
        hounsfield = False
    nearest = min(candidates, key=distance, default=None)
    ct = min((domain for domain in domains if domain.hounsfield), key=distance, default=None)
    if ct and not hounsfield:
        if nearest is None:
            require_hounsfield(voxels, modality, path, ct.name)
        elif _may_be_rescaled_ct(voxels, modality, nearest, ct):
            if is_hounsfield(voxels, "CT"):  # it shows no fat, so only the user can vouch for its units
                raise unclear(path, domains)
            raise UnitsError(
                f"{path}: {'is' if modality == 'CT' else 'looks like'} a CT, but {value_range(voxels)} are not "
                f"Hounsfield units. To use it as {ct.name!r}, {REMEDY}. "
                f"Only if it is of the kind that {nearest.name!r} was trained on, name that domain with --domain."
            )
    if nearest is not None:
        rivals = [rival for rival in domains if (rival.route, _windows(rival)) != (nearest.route, _windows(nearest))]
        if all(is_ruled_out(rival, nearest) for rival in rivals):
            return nearest
    raise unclear(path, domains, ADAPT_IT)


def is_misfit(voxels: np.ndarray, named: DomainPlan, domains: Sequence[DomainPlan], modality: str | None) -> bool:
    """Whether a scan is far from the domain that it was given as, or is plainly of one with another route."""
    features = appearance(voxels, as_ct=named.hounsfield)
    if not named.hounsfield and any(domain.hounsfield for domain in domains) and is_hounsfield(voxels, modality):
        return True
    own = deviation(features, named.appearance)
    rivals = [d for d in domains if d.route != named.route and d.hounsfield == named.hounsfield]
    return own > 2 * FARTHEST or (own > FARTHEST and any(deviation(features, d.appearance) < own / 2 for d in rivals))


def likest(domain: DomainPlan, others: Sequence[DomainPlan]) -> str | None:
    """The name of another model's domain to take this one's scans for: its namesake, or else the most alike."""
    if any(other.name == domain.name for other in others):
        return domain.name
    possible = [other for other in others if domain.hounsfield or not other.hounsfield]
    ranks = {
        d.name: (d.hounsfield != domain.hounsfield, deviation(domain.appearance.mean, d.appearance)) for d in possible
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _windows(domain: DomainPlan) -> list[tuple[float, float] | None]:
    return [scaling.window for scaling in domain.scalings]


def unclear(path: object, domains: Sequence[DomainPlan], advice: str = "") -> UserError:
    names = ", ".join(domain.name + " in Hounsfield units" * domain.hounsfield for domain in domains)
    return UserError(
        f"{path}: does not clearly look like one of the model's domains ({names}). If it is one, name it with --domain."
        + advice
    )


def deviation(features: ArrayLike, usual: Appearance, spread: ArrayLike | None = None) -> float:
    """How far features are from a domain's, in its standard deviations or in those given."""
    offset = np.subtract(features, usual.mean)
    return float(np.sqrt(np.mean((offset / (usual.spread if spread is None else spread)) ** 2)))


def _may_be_rescaled_ct(voxels: np.ndarray, modality: str | None, nearest: DomainPlan, ct: DomainPlan) -> bool:
    """Whether a scan without Hounsfield units has too much of a CT to be left to `nearest`, the other kind's best."""
    if not may_be_ct(modality):
        return False
    features = appearance(voxels)
    lead = deviation(features, ct.appearance) - deviation(features, nearest.appearance)
    if deviation(nearest.appearance.mean, ct.appearance) < RESCALED_MARGIN:  # that domain may be rescaled CT itself
        return lead < -RESCALED_MARGIN
    if modality == "CT":
        return lead < RESCALED_MARGIN or deviation(features, nearest.appearance) > FARTHEST
    values = sample(voxels)
    above = values[values > values.min()] - values.min()
    if not above.size or above.size > (1 - WINDOWED_AIR) * values.size:
        return lead < -RESCALED_MARGIN
    # A window turns all air into one value and leaves soft tissue as a peak, where an MR has a floor of noise.
    above = above / np.percentile(above, 99.5)
    if np.mean(above < 0.03) > NOISE_FLOOR:
        return lead < -RESCALED_MARGIN
    return lead < (RESCALED_MARGIN if _has_bright_peak(above) else RESCALED_MARGIN / 5)


def _has_bright_peak(values: np.ndarray) -> bool:
    """Whether the histogram of values from 0 to 1 rises again after its darkest tissue."""
    counts = ndimage.gaussian_filter1d(np.histogram(values, 64, (0.03, 0.97))[0].astype(float), 1.5)[4:]
    rise = counts - np.minimum.accumulate(counts)
    return bool(rise[10:].max() > 0.5 * counts.mean())
