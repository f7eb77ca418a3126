"""How large a mask's structures are: in millilitres, or in pixels where the scan has no physical size."""

from __future__ import annotations

import numpy as np

from scanbridge.io.scan import Scan
from scanbridge.planning.signature import Signature


def sizes_of(mask: Scan, signature: Signature) -> dict[str, dict[str, float]]:
    """Each structure's size in a mask of channel indices, under its unit: `ml` or `pixels`."""
    counts = {label.name: int(np.count_nonzero(mask.voxels == n)) for n, label in enumerate(signature.labels, start=1)}
    if not mask.has_size:
        return {"pixels": dict(counts)}
    voxel = abs(np.linalg.det(mask.affine[:3, :3])) / 1000
    return {"ml": {name: float(f"{voxel * count:.5g}") for name, count in counts.items()}}
