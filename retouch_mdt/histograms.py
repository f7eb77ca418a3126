"""Histogram matching: the baseline, and the step from which the default preset's network starts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from scanbridge.devices import sent
from scanbridge.planning.plan import Plan

LEVELS = np.linspace(0, 1, 256)


def mean_histogram(images: Iterable[np.ndarray]) -> np.ndarray:
    """The images' mean brightness at each of `LEVELS`' quantiles."""
    return np.asarray(np.mean([np.quantile(image, LEVELS) for image in images], axis=0))


def match_histogram(image: np.ndarray, histogram: Sequence[float] | np.ndarray) -> np.ndarray:
    """Give an image these quantiles. Equal pixels stay equal, at the middle of their ranks."""
    _, inverse, counts = np.unique(image, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / image.size
    return np.interp(ranks, LEVELS, histogram).astype(np.float32)[inverse].reshape(image.shape)


class HistogramStep:
    """Matches a B-scan to each target's histogram, by way of a common one so that it is encoded only once.

    Where the plan has no histograms, as in the paper, it changes nothing.
    """

    def __init__(self, plan: Plan) -> None:
        known = [domain.histogram for domain in plan.domains if domain.histogram]
        # The ramp keeps it strictly rising, and so invertible.
        self.common = np.mean(known, axis=0) * 0.99 + 0.01 * LEVELS if known else None
        self.targets = {domain.route: domain.histogram for domain in plan.domains}

    def to_common(self, bscan: np.ndarray) -> np.ndarray:
        return bscan if self.common is None else match_histogram(bscan, self.common)

    def to_target(self, common: Tensor, route: int) -> Tensor:
        """Pixel by pixel, so that it works on a strip as on the whole B-scan."""
        if self.common is None:
            return common
        knots, values = sent(self.common, common), sent(np.array(self.targets[route]), common)
        upper = torch.searchsorted(knots, common.contiguous()).clamp(1, len(knots) - 1)
        share = (common - knots[upper - 1]) / (knots[upper] - knots[upper - 1])
        return values[upper - 1].lerp(values[upper], share.clamp(0, 1))
