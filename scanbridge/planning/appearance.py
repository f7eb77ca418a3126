"""How a scan's brightness is spread. That tells a CT from an MR, but it cannot tell which scanner made one scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from scanbridge.io.hounsfield import AIR, has_ct_tissues, is_hounsfield, sample
from scanbridge.planning.plan import Appearance, DomainPlan

SOFT_TISSUE_WINDOW = (-125.0, 275.0)  # HU
QUANTILES = (10, 25, 50, 75, 90)
LEAST_SPREAD = 0.05  # A few training scans understate how much a domain varies.
FARTHEST = 4.0  # standard deviations that a scan may be from its domain
WINDOWED_AIR = 0.1  # the least share of a windowed CT's voxels that have its lowest value
NOISE_FLOOR = 0.2  # the least share of an MR's other voxels that lie just above its lowest value


@dataclass(frozen=True)
class Look:
    """What is measured of a scan's first channel.

    Attributes:
        declared: the modality that its file states.
        hounsfield: whether it is CT in Hounsfield units.
        is_surely_ct: whether its file or its tissues' values confirm that.
        windowed: whether its air is one flat value, as a CT's window leaves it.
        has_bright_peak: whether its histogram rises again after the darkest tissue, as a CT's soft tissue makes it.
        quantiles, soft_tissue: `appearance` of all its values, and of those in the soft-tissue window.
    """

    declared: str | None
    hounsfield: bool
    is_surely_ct: bool
    windowed: bool
    has_bright_peak: bool
    quantiles: np.ndarray
    soft_tissue: np.ndarray

    @classmethod
    def of(cls, voxels: np.ndarray, declared: str | None = None) -> Look:
        hounsfield, values, quantiles = is_hounsfield(voxels, declared), sample(voxels), appearance(voxels)
        above = values[values > values.min()].astype(np.float64) - values.min()
        above /= np.percentile(above, 99.5) if above.size else 1
        windowed = 0 < above.size <= (1 - WINDOWED_AIR) * values.size and np.mean(above < 0.03) <= NOISE_FLOOR
        soft_tissue = appearance(voxels, as_ct=True) if hounsfield else quantiles
        has_air = windowed or np.mean(values < AIR + 100) > WINDOWED_AIR  # or else an MR's noise could pass for fat
        is_surely_ct = hounsfield and (declared == "CT" or bool(has_air and has_ct_tissues(voxels)))
        return cls(declared, hounsfield, is_surely_ct, bool(windowed), _has_bright_peak(above), quantiles, soft_tissue)

    def distance(self, domain: DomainPlan, *others: DomainPlan) -> float:
        """In the domain's standard deviations, or in those of the others where they are larger."""
        spread = np.max([each.appearance.spread for each in (domain, *others)], axis=0).tolist()
        usual = Appearance(mean=domain.appearance.mean, spread=spread)
        return deviation(self.soft_tissue if domain.hounsfield else self.quantiles, usual)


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


def deviation(features: ArrayLike, usual: Appearance) -> float:
    """How far features are from a domain's, in its standard deviations."""
    return float(np.sqrt(np.mean((np.subtract(features, usual.mean) / usual.spread) ** 2)))


def nearest(features: Sequence[ArrayLike], domains: Sequence[DomainPlan]) -> DomainPlan:
    """The domain whose mean is nearest to these scans' mean.

    The scans of two scanners overlap, while their means do not. One spread serves all the domains, or else a varied
    domain would claim the scans of a uniform one.
    """
    spread = np.linalg.norm([domain.appearance.spread for domain in domains], axis=0)
    mean = np.mean(np.array(features), axis=0)
    return min(domains, key=lambda domain: float(np.linalg.norm((mean - domain.appearance.mean) / spread)))


def _has_bright_peak(values: np.ndarray) -> bool:
    counts = ndimage.gaussian_filter1d(np.histogram(values, 64, (0.03, 0.97))[0].astype(float), 1.5)[4:]
    rise = counts - np.minimum.accumulate(counts)
    return bool(rise[10:].max() > 0.5 * counts.mean())
