"""Between a scan's grid and the slices that it was acquired as. They differ for a tilted gantry or uneven steps."""

from __future__ import annotations

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from scipy import ndimage

from scanbridge.io.scan import Scan


def in_voxels(grid: Scan, points: np.ndarray) -> np.ndarray:
    """From RAS millimetres."""
    return np.asarray(nib.affines.apply_affine(np.linalg.inv(grid.affine), points))


def whole_pixels(shift: np.ndarray) -> np.ndarray:
    """Half a pixel is rounded the same way whatever a header's last digits, so that a mask returns to its place."""
    return np.asarray(np.ceil(np.round(shift, 2) - 0.5))


def nearest_slices(depths: np.ndarray, count: int) -> np.ndarray:
    """For each of a grid's `count` slices, the index of the nearest of `depths`."""
    return np.asarray(np.abs(np.arange(count)[:, None] - depths).argmin(axis=1))


def resampled(pixels: np.ndarray, sides: np.ndarray, start: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A mask's slice on another one of `shape`, in which its first pixel is at `start` and `sides` are its steps."""
    if pixels.shape == tuple(shape) and np.array_equal(sides, np.eye(2)) and not start.any():
        return pixels
    back = np.linalg.inv(sides)
    return np.asarray(ndimage.affine_transform(pixels, back, -back @ start, shape, order=0, mode="grid-constant"))


def from_source_slices(masks: Sequence[np.ndarray], image: Scan) -> np.ndarray:
    """A mask for each of `image.slices`, as one volume on its grid."""
    starts = in_voxels(image, np.array([source.origin for source in image.slices]))
    shifted = [
        resampled(mask, np.eye(2), whole_pixels(start[:2]), image.shape[:2])
        for mask, start in zip(masks, starts, strict=True)
    ]
    return np.stack([shifted[index] for index in nearest_slices(starts[:, 2], image.shape[2])], axis=-1)


def on_source_slices(mask: Scan, origins: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The reverse, indexed (slice, x, y), for slices of `shape` whose first pixels are at `origins`."""
    starts = in_voxels(mask, origins)
    return np.stack([resampled(mask.volume[..., round(s[2])], np.eye(2), -whole_pixels(s[:2]), shape) for s in starts])
