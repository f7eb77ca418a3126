"""Where a scan lies on the grid that a network sees. Triples are ordered slice, row, column."""

from __future__ import annotations

import math
from collections.abc import Sequence

import nibabel as nib
import numpy as np

PICTURE_SLACK = 1.15  # a picture within this factor of the usual size keeps its scale
# Beyond these a header is wrong, and resampling would exhaust memory or leave nothing to see.
MOST_ZOOM = 12
MOST_VOXELS = 2**29
FEWEST_PIXELS = 4


def bscan_axes(spacing: np.ndarray) -> list[int]:
    """Which of an OCT file's axes runs across B-scans, into the tissue, and along a B-scan.

    B-scans are farthest apart, and depth is sampled most finely. Without that to go by, it is RETOUCH's z, y, x.
    """
    axes, steps = [2, 1, 0], np.round(np.log(spacing), 1)
    across = max(axes, key=lambda axis: steps[axis]) if spacing[2] != 1 else 2  # 1 is a header's "unknown"
    axes.remove(across)
    return [across, *sorted(axes, key=lambda axis: steps[axis])]


def stored_axcodes(affine: np.ndarray) -> str:
    """The orientation in which a scan without anatomical axes is indexed slice, row, column. It flips none."""
    own = nib.aff2axcodes(affine)
    return "".join(own[axis] for axis in bscan_axes(nib.affines.voxel_sizes(affine)))


def spacing_of(affine: np.ndarray) -> list[float]:
    """Rounded, so that the last bits of a header cannot change a size."""
    return [float(f"{step:.5g}") for step in np.linalg.norm(affine[:3, :3], axis=0)]


def zooms_onto(
    grid: Sequence[float],
    shape: Sequence[int] | np.ndarray,
    spacing: Sequence[float] | np.ndarray,
    unit: str,
    dimensions: int,
    picture_side: float | None,
) -> np.ndarray:
    """By how much a scan of this shape and spacing is enlarged onto the spacing `grid`.

    Args:
        unit: of `grid`. In `pixel`, the scan's own spacing is ignored.
        dimensions: in 2D each slice stands alone, and none is interpolated.
        picture_side: the square root of a picture's usual area. A much larger or smaller one is taken to show the same.
    """
    own = np.array(spacing, dtype=float) if unit == "mm" else np.ones(3)
    if picture_side:
        ratio = picture_side / math.sqrt(shape[1] * shape[2])
        own *= ratio / np.clip(ratio, 1 / PICTURE_SLACK, PICTURE_SLACK)
    zooms = own / grid
    zooms[0] = 1 if dimensions == 2 else zooms[0]
    return zooms


def zoomed_size(shape: Sequence[int], zooms: np.ndarray) -> list[int] | None:
    """None if it cannot be right."""
    size = [max(1, round(count * zoom)) for count, zoom in zip(shape, zooms.tolist(), strict=True)]
    is_absurd = min(zooms[1:]) > MOST_ZOOM or math.prod(size) > MOST_VOXELS or max(size[1:]) < FEWEST_PIXELS
    return None if is_absurd else size
