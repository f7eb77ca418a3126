from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from scanbridge.metrics.confidence import assess
from scanbridge.planning.plan import Plan


class AssessMaskd(Transform):
    """From the probabilities in `pred`, set `confidence`, `unfamiliar`, and on the plan's grid `uncertainty`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        probabilities = torch.as_tensor(data["pred"]).as_subclass(torch.Tensor).float().cpu()
        voxel_volume = abs(np.linalg.det(data["image"].affine.numpy()[:3, :3])) / 1000
        assessment = assess(
            probabilities, self.plan.labels, voxel_volume, self.plan.domain(data["domain"]).usual_confidence
        )
        return {**data, **assessment._asdict(), "uncertainty": 1 - probabilities.amax(dim=0, keepdim=True)}
