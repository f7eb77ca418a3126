from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.planning.plan import Plan

TOP_PERCENTILE = 98
# A window is mapped to this range, which is about where a z-scored scan's air and brightest tissue lie.
WINDOW_RANGE = (-1.0, 3.0)


class NormalizeDomaind(Transform):
    """Scale each channel of `image` by its domain's rule: a fixed window, or a cut of the top 2% and a z-score."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        # Contiguous, so that sums run in one order however the file was stored.
        voxels = data["image"].as_tensor().contiguous()
        scalings = self.plan.domain(data["domain"]).scalings
        channels = [
            _windowed(channel, *scaling.window) if scaling.window else _z_scored(channel)
            for channel, scaling in zip(voxels.split(1), scalings, strict=True)
        ]
        scaled = torch.cat(channels) if len(channels) > 1 else channels[0]
        return {**data, "image": MetaTensor(scaled, meta=data["image"].meta)}


def _windowed(voxels: torch.Tensor, low: float, high: float) -> torch.Tensor:
    bottom, top = WINDOW_RANGE
    return voxels.clamp(low, high).sub_(low).mul_((top - bottom) / (high - low)).add_(bottom)


def _z_scored(voxels: torch.Tensor) -> torch.Tensor:
    top = float(np.percentile(voxels.cpu().numpy(), TOP_PERCENTILE))
    # In a nearly empty scan the top 2% is all there is.
    cut = voxels.clamp(max=top) if top > voxels.min() else voxels.clone()
    spread, mean = torch.std_mean(cut, correction=0)
    return cut.sub_(mean).div_(spread or 1)  # one colour of a picture may be empty
