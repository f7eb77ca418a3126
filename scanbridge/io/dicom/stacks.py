"""Slices from a tilted gantry, or at uneven steps, as a volume on a regular grid with right angles."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.common.wording import plain
from scanbridge.io.scan import Scan, check_size

# Headers round positions, so smaller deviations than these are none.
LEAST_SHIFT = 0.5  # pixels
LEAST_UNEVENNESS = 0.1  # steps
# A step this many times those around it is a hole, not a change of slice thickness.
HOLE = 3.5


def regular_volume(slices: np.ndarray, axes: np.ndarray, origins: np.ndarray, path: Path, order: int = 1) -> Scan:
    """Every slice keeps its place in space. A stack that is regular already keeps its voxels too.

    Args:
        slices: two or more, indexed (x, y, slice), and sorted along their normal.
        axes: a pixel's two sides, as columns, and `origins` each slice's first pixel, in RAS millimetres.
        order: 1 interpolates linearly, and 0 takes the nearest voxel.
    """
    shifts = np.linalg.lstsq(axes, (origins - origins[0]).T, rcond=None)[0].T
    across = origins - origins[0] - shifts @ axes.T
    depths = np.linalg.norm(across, axis=1)
    places = _regular_depths(depths, path)
    shifts = shifts.round(2) if np.abs(shifts).max() >= LEAST_SHIFT else np.zeros_like(shifts)
    low, high = np.floor(shifts.min(axis=0)).astype(int), np.ceil(shifts.max(axis=0)).astype(int)
    shape = (*(slices.shape[:2] + high - low), len(places))
    check_size(shape, path)

    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, across[-1] / (len(places) - 1), origins[0] + axes @ low])
    if shape == slices.shape and _is_even(depths):
        return Scan.of_volume(slices, affine)

    def aligned(index: int) -> np.ndarray:
        pixels = slices[..., index].astype(np.float32)
        shifted = ndimage.affine_transform(
            pixels, np.eye(2), low - shifts[index], shape[:2], order=order, mode="grid-constant", cval=air
        )
        return np.asarray(shifted)

    air, voxels = float(slices.min()), np.empty(shape, slices.dtype, order="F")
    indices = np.arange(len(depths))
    for number, place in enumerate(indices if _is_even(depths) else np.interp(places, depths, indices).round(3)):
        below, share = int(place), place % 1
        values = (1 - share) * aligned(below) + share * aligned(below + 1) if share else aligned(below)
        voxels[..., number] = values if voxels.dtype.kind == "f" else np.rint(values)
    steps = np.diff(depths)
    shortest, longest = plain(steps.min(), 3), plain(steps.max(), 3)
    uneven = f"has slice steps from {shortest} to {longest} mm. Check that no slice is missing."
    return Scan.of_volume(voxels, affine, warning=None if _is_even(depths) else uneven)


def several_at_one_place(path: Path) -> UserError:
    return UserError(
        f"{path}: has several slices at one place, as time points or echoes have. Keep those of one volume."
    )


def _is_even(depths: np.ndarray) -> bool:
    even, step = np.linspace(0, depths[-1], len(depths), retstep=True)
    return bool(np.abs(depths - even).max() < LEAST_UNEVENNESS * step)


def _regular_depths(depths: np.ndarray, path: Path) -> np.ndarray:
    """From the first slice to the last, at about the finest step."""
    steps = np.diff(depths)
    if steps.min() <= max(1e-4, LEAST_UNEVENNESS * np.median(steps)):
        raise several_at_one_place(path)
    neighbours = ndimage.median_filter(steps, 5, mode="mirror")
    if (holes := steps[steps > HOLE * neighbours]).size:
        raise UserError(
            f"{path}: slices are missing, over {plain(holes.max(), 3)} mm. Copy or export the series again."
        )
    return np.linspace(0, depths[-1], len(depths) if _is_even(depths) else round(depths[-1] / steps.min()) + 1)


def is_sheared(scan: Scan) -> bool:
    """Whether its last slice lies beside its first."""
    axes = scan.affine[:3, :3]
    drift = np.linalg.lstsq(axes[:, :2], axes[:, 2] * (scan.shape[2] - 1), rcond=None)[0]
    return bool(np.abs(drift).max() >= LEAST_SHIFT)


def straightened(label: Scan, path: Path) -> Scan:
    """A label that was drawn on tilted slices, on the grid that its image is read onto."""
    origins = label.affine[:3, 3] + np.outer(np.arange(label.shape[2]), label.affine[:3, 2])
    return regular_volume(label.volume, label.affine[:3, :2], origins, path, order=0)
