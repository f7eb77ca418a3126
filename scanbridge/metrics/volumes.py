"""How large a mask's structures are: in millilitres, or in pixels where the scan has no physical size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from scanbridge.io.scan import Scan
from scanbridge.planning.plan import Plan


def mask_of(pred: Any, plan: Plan) -> Scan:
    """A `MetaTensor` of channel indices on the input's grid, with what `LoadScand` noted of that input."""
    meta: Mapping[str, Any] = pred.meta
    affine, is_picture = pred.affine.numpy(), bool(meta.get("is_picture"))
    # A picture that was converted to NIfTI gets a spacing of 1, which the plan too takes for no size.
    is_nominal = plan.geometry.unit == "pixel" and np.count_nonzero(np.linalg.norm(affine[:3, :3], axis=0) == 1) > 1
    has_size = bool(meta.get("has_size", True)) and not is_picture and not is_nominal
    others = tuple(meta.get("other_affines", ()))
    return Scan(pred.as_tensor().numpy(), affine, is_picture=is_picture, has_size=has_size, other_affines=others)


def sizes_of(mask: Scan, plan: Plan) -> dict[str, dict[str, float]]:
    """Each structure's size in a mask of channel indices, under its unit: `ml` or `pixels`."""
    counts = {label.name: int(np.count_nonzero(mask.voxels == n)) for n, label in enumerate(plan.labels, start=1)}
    if not mask.has_size:
        return {"pixels": dict(counts)}
    voxel = abs(np.linalg.det(mask.affine[:3, :3])) / 1000
    return {"ml": {name: float(f"{voxel * count:.5g}") for name, count in counts.items()}}
