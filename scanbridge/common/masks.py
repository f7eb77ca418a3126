"""The geometry of a binary mask: its box and its connected components. And the values in a label."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

CHUNK = 2**20  # voxels. NumPy counts in 64-bit copies, which for a whole scan would fill the memory.
IGNORED = -1  # among class indices, a voxel that enters no loss and no score


def value_counts(label: np.ndarray) -> dict[int, int]:
    """How many voxels each value above 0 has."""
    flat, counts = label.ravel(order="K"), np.zeros(max(0, int(label.max())) + 1, np.int64)
    for start in range(0, flat.size, CHUNK):
        chunk = flat[start : start + CHUNK]
        counts += np.bincount(chunk[chunk > 0], minlength=counts.size)
    return {value: int(counts[value]) for value in np.flatnonzero(counts).tolist()}


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The box around a mask or label that is not empty."""
    # Many times faster than `find_objects`, which visits voxels one by one. Each axis leaves less for the next.
    box = [slice(None)] * mask.ndim
    for axis in memory_order(mask):
        filled = np.flatnonzero(mask[tuple(box)].max(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    return tuple(box)


def drawn_slices(label: np.ndarray, axis: int) -> np.ndarray:
    """The indices of the slices that are not ignored as a whole."""
    return np.flatnonzero(label.max(axis=tuple(other for other in range(label.ndim) if other != axis)) != IGNORED)


def nearest_of(slices: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place, the nearest of some slices, whose indices are in order."""
    return np.asarray(slices[np.searchsorted((slices[1:] + slices[:-1]) / 2, places)])


def resampled_label(label: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """By nearest neighbour. A thicker slice takes a drawn slice that lies within it, rather than an ignored one."""
    for axis, (old, new) in enumerate(zip(label.shape, size, strict=True)):
        centres = (np.arange(new) + 0.5) * old / new
        taken, drawn = centres.astype(int), drawn_slices(label, axis)
        if 0 < len(drawn) < old:
            nearest = nearest_of(drawn, centres - 0.5)
            taken = np.where(np.abs(nearest + 0.5 - centres) <= old / new / 2, nearest, taken)
        label = label.take(taken, axis)
    return label


def memory_order(voxels: np.ndarray) -> list[int]:
    """Its axes from the slowest to the fastest. Work that goes through a scan in another order is far slower."""
    return sorted(range(voxels.ndim), key=lambda axis: -abs(voxels.strides[axis]))


def largest_component(mask: np.ndarray) -> np.ndarray:
    """The largest piece of a 3D mask, or the first of equals. Voxels that share a corner are connected."""
    result = np.zeros_like(mask)
    if mask.any():
        box, axes = bounding_box(mask), memory_order(mask)
        stored = mask[box].transpose(axes)
        numbered = ndimage.label(stored, np.ones((3, 3, 3)))[0]
        sizes, pieces = np.bincount(numbered[stored]), numbered.transpose(np.argsort(axes))
        largest = np.flatnonzero(sizes == sizes.max())
        result[box] = pieces == (largest[0] if len(largest) == 1 else pieces[np.isin(pieces, largest)][0])
    return result
