"""How large a mask's structures are."""

from __future__ import annotations

import numpy as np

from scanbridge.io.scan import Scan
from scanbridge.planning.plan import Plan


def volumes_of(mask: Scan, plan: Plan) -> dict[str, float | None]:
    """Each structure's millilitres in a mask of channel indices. Pictures have none."""
    voxel, has_size = abs(np.linalg.det(mask.affine[:3, :3])) / 1000, plan.geometry.unit == "mm"
    return {
        label.name: float(f"{voxel * np.count_nonzero(mask.voxels == channel):.5g}") if has_size else None
        for channel, label in enumerate(plan.labels, start=1)
    }
