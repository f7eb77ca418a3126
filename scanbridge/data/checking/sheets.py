"""Structures that are drawn on single slices, where the label does not show which other slices were looked at."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from scanbridge.data.labels.sparse import LEAST_AREA, is_flat

# A slice is a sheet if it holds so many times as much of a structure as both neighbours, which other sheets may cross.
SPIKE = 2.5
LEAST_SHARE = 0.8  # of a structure's voxels
SLAB = 3  # slices. A ready-made slab has a label only for its middle one.

# A small lesion may well fill one thick slice. So `small` sheets are a sign only where nearly all cases have them.
Sheets = Literal["flat", "small"] | None


def sheets_of(mask: np.ndarray, spacing: np.ndarray, shape: Sequence[int]) -> Sheets:
    """`mask` is the box around one structure, in a scan of this `shape`."""
    voxels, flat = 0, False
    for axis in (axis for axis, size in enumerate(shape) if size > SLAB):
        areas = np.pad(np.count_nonzero(mask, axis=tuple(other for other in range(3) if other != axis)), 1)
        own = areas[1:-1]
        spikes = own[(own >= LEAST_AREA) & (own > SPIKE * np.maximum(areas[:-2], areas[2:]))]
        voxels, flat = voxels + spikes.sum(), flat or is_flat(spikes.max(initial=0), spacing, axis)
    if voxels < LEAST_SHARE * np.count_nonzero(mask):
        return None
    return "flat" if flat else "small"
