"""Distances between the surfaces of two masks.

MONAI's surface metrics pool both directions, where the paper averages the two directed means, they give an empty mask
an infinite or zero distance, and they know no voxels to ignore. So distances are measured here.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

SPECKLED = 2  # times as many surface voxels as the other mask


def extended_axes(shape: Sequence[int], known: np.ndarray | None) -> list[int]:
    """Those along which a scan has several slices that count. A picture has two, so its surfaces are outlines."""
    if known is not None:
        shape = [int(known.any(axis=tuple({*range(known.ndim)} - {axis})).sum()) for axis in range(known.ndim)]
    return [axis for axis, size in enumerate(shape) if size > 1] or [0]


def surface_of(mask: np.ndarray, axes: Sequence[int], known: np.ndarray | None) -> np.ndarray:
    """Its voxels that have a neighbour outside it along one of these axes.

    Voxels that are not `known` count as cut out: the neighbour is the next known voxel beyond them. So the edge of an
    ignored region is surface only where the mask ends there.
    """
    interior = mask.copy()
    for axis in axes:
        for step in (1, -1):
            inside, own = (np.moveaxis(each, axis, 0)[::step] for each in (interior, mask))
            if known is not None:
                own = _carried_on(own, np.moveaxis(known, axis, 0)[::step])
            inside[0] = False
            inside[1:] &= own[:-1]  # shifted views are several times faster than SciPy's erosion
    return np.asarray(mask & ~interior)


def _carried_on(mask: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each voxel that is not known takes the value of the one before it along the first axis."""
    filled = mask.copy()
    for index in range(1, len(filled)):
        filled[index] = np.where(known[index], filled[index], filled[index - 1])
    return filled


def distances_to(start: np.ndarray, surface: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each voxel of one surface to the nearest of another."""
    points, goals = np.argwhere(start & ~surface), np.argwhere(surface)
    # A tree is slow for points far from the surface, of which a speckled mask has very many.
    if len(points) > SPECKLED * len(goals) + start.size / 200:
        # Its own distances, for every voxel of the box, would take several times the memory.
        closest = ndimage.distance_transform_edt(~surface, spacing, return_distances=False, return_indices=True)
        distances = np.linalg.norm((closest[(slice(None), *points.T)].T - points) * spacing, axis=1)
    else:
        tree = KDTree(goals * spacing, balanced_tree=False, compact_nodes=False)
        distances = tree.query(points * spacing, workers=-1)[0]
    return np.concatenate([np.zeros(np.count_nonzero(start) - len(points)), distances])
