"""Scaling one channel's intensities for a network: a fixed window, or a z-score."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

TOP_PERCENTILE = 98
AIR_SHARE = 0.03  # of a scan's range, above its darkest value
BELOW_TISSUE = 0.25  # standard deviations
SAMPLE = 200_000  # voxels, which are enough for a mean and a spread
# A window is mapped to this range, which is about where a z-scored scan's air and brightest tissue lie.
WINDOW_RANGE = (-1.0, 3.0)


def scale(voxels: torch.Tensor, window: Sequence[float] | None, by_tissue: bool) -> torch.Tensor:
    """In place, like the three below."""
    if window:
        return _windowed(voxels, *window)
    return _z_scored_by_tissue(voxels) if by_tissue else _z_scored(voxels)


def _z_scored_by_tissue(voxels: torch.Tensor) -> torch.Tensor:
    """So the contrast does not depend on how much surrounds the body. That stays just darker than all tissue."""
    values = voxels.cpu().numpy().ravel()
    if values.size > SAMPLE:  # at random, since a fixed step may keep meeting the same column
        values = values[np.random.default_rng(0).integers(values.size, size=SAMPLE)]
    low, high = np.percentile(values, [0.1, 99.5])
    tissue = values[(values > low + AIR_SHARE * (high - low)) & (values < values.max())]
    if not tissue.size or tissue.min() == tissue.max():
        return _z_scored(voxels)
    low, high = np.percentile(tissue, [0.1, 99.5]).tolist()
    tissue = tissue.clip(low, high)
    mean, spread = float(tissue.mean()), float(tissue.std()) or 1.0
    return voxels.clamp_(low - BELOW_TISSUE * spread, high).sub_(mean).div_(spread)


def _windowed(voxels: torch.Tensor, low: float, high: float) -> torch.Tensor:
    bottom, top = WINDOW_RANGE
    return voxels.clamp_(low, high).sub_(low).mul_((top - bottom) / (high - low)).add_(bottom)


def _z_scored(voxels: torch.Tensor) -> torch.Tensor:
    """As in PnP-AdaNet."""
    top = float(np.percentile(voxels.cpu().numpy(), TOP_PERCENTILE))
    # In a nearly empty scan the top 2% is all there is.
    cut = voxels.clamp_(max=top) if top > voxels.min() else voxels
    spread, mean = torch.std_mean(cut, correction=0)
    return cut.sub_(mean).div_(spread or 1)  # one colour of a picture may be empty
