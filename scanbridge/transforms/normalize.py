from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.planning.plan import Plan
from scanbridge.portable.scaling import scale


class NormalizeDomaind(Transform):
    """Scale each channel of `image` by its domain's rule: a fixed window, or a z-score.

    Args:
        in_place: overwrite the copy that `OrientToPland` made, if it made one. That saves a large scan 400 MB.
    """

    def __init__(self, plan: Plan, in_place: bool = False) -> None:
        self.plan, self.in_place = plan, in_place

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        # Contiguous, so that sums run in one order however the file was stored.
        voxels, meta = data["image"].as_tensor().cpu().numpy(), dict(data["image"].meta)
        reuses = meta.pop("is_own_copy", False) and self.in_place
        scaled = torch.from_numpy(voxels.astype(np.promote_types(voxels.dtype, np.float32), "C", copy=not reuses))
        for channel, scaling in zip(scaled.split(1), self.plan.domain(data["domain"]).scalings, strict=True):
            scale(channel, scaling.window, scaling.by_tissue)
        return {**data, "image": MetaTensor(scaled, meta=meta)}
