"""FID, KID and DPD, and their bootstrap intervals. Features are arrays of images × dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 200

Figure = dict[str, float]


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """FID. The trace of the covariances' root is a nuclear norm, which is exact and fast for few images."""
    a, b = ((x - x.mean(axis=0)) / np.sqrt(len(x) - 1) for x in (first, second))
    means = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
    return float(means + np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc"))


class KernelDistance:
    """KID ×1000: the unbiased squared MMD with a cubic kernel, over all images."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        pairs = ((first, first), (second, second), (first, second))
        self.kernels = [(a @ b.T / first.shape[1] + 1) ** 3 for a, b in pairs]

    def __call__(self, rows: np.ndarray, columns: np.ndarray) -> float:
        """Between the images with these indices. A resample's copies of one image are not paired with each other."""
        within = [
            kernel[np.ix_(chosen, chosen)][chosen[:, None] != chosen]
            for kernel, chosen in zip(self.kernels, (rows, columns), strict=False)
        ]
        if not all(pairs.size for pairs in within):
            return float("nan")
        return 1000 * float(sum(pairs.mean() for pairs in within) - 2 * self.kernels[2][np.ix_(rows, columns)].mean())


def domain_perceptual_distance(fid: float, lpips_similarity: float) -> float:
    """Equation 4 with λ = 1. The paper's "LPIPS" is a similarity in percent: 100 × (1 - distance)."""
    return fid + 100 - lpips_similarity


def resample(patients: Sequence[str], random: np.random.Generator) -> np.ndarray:
    """Image indices for patients drawn with replacement, since one patient's B-scans are not independent."""
    names = np.array(patients)
    groups = [np.flatnonzero(names == name) for name in dict.fromkeys(patients)]
    return np.concatenate([groups[index] for index in random.integers(len(groups), size=len(groups))])


def bootstrap(
    measure: Callable[[np.ndarray, np.ndarray], dict[str, float]], first: Sequence[str], second: Sequence[str]
) -> dict[str, Figure]:
    """Each figure's `value`, and the `low` and `high` ends of its 95% interval.

    Args:
        measure: the figures for the images with these indices in the two sets.
        first, second: each image's patient.
    """
    random = np.random.default_rng(0)
    draws = [measure(resample(first, random), resample(second, random)) for _ in range(RESAMPLES)]
    figures = {}
    for name, value in measure(np.arange(len(first)), np.arange(len(second))).items():
        low, middle, high = np.nanpercentile([draw[name] for draw in draws], [2.5, 50, 97.5])
        # Repeated images inflate FID, so the interval is moved from the resamples' median to the value.
        figures[name] = {"value": value, "low": float(value + low - middle), "high": float(value + high - middle)}
    return figures
