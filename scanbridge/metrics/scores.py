"""Dice and surface distances of one case.

MONAI's surface metrics pool both directions, where the paper averages the two directed means, and they give an empty
mask an infinite or zero distance. So distances are measured here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from scanbridge.common.masks import bounding_box, largest_component, memory_order
from scanbridge.data.items import ScoringItem
from scanbridge.io.scan import Scan

Row = dict[str, Any]

DISTANCES = ("asd_voxels", "asd_mm", "hd95_mm")
MEASURES = ("dice", *DISTANCES)
SPECKLED = 2  # times as many surface voxels as the other mask
ALL, LARGEST = "all", "largest"  # which components of a prediction are scored


def score_structure(pred: np.ndarray, truth: np.ndarray, spacing: np.ndarray) -> Row:
    """`status`, Dice in percent, and the distances.

    A structure that is `missed` or `spurious` has Dice 0 and no distances. One that is `absent` from both masks has no
    score at all, since predicting nothing deserves no credit.
    """
    predicted, present = int(np.count_nonzero(pred)), int(np.count_nonzero(truth))
    if not (predicted and present):
        status = "missed" if present else "spurious" if predicted else "absent"
        return {"status": status, "dice": None if status == "absent" else 0.0} | dict.fromkeys(DISTANCES)

    box = bounding_box(pred | truth)
    pred, truth = pred[box], truth[box]
    first, second, spacings = _surface(pred), _surface(truth), (np.ones(pred.ndim), spacing)
    in_voxels, in_mm = zip(_distances(first, second, spacings), _distances(second, first, spacings), strict=True)
    return {
        "status": "found",
        "dice": 200 * int(np.count_nonzero(pred & truth)) / (predicted + present),
        "asd_voxels": float(np.mean([distances.mean() for distances in in_voxels])),
        "asd_mm": float(np.mean([distances.mean() for distances in in_mm])),
        "hd95_mm": float(np.percentile(np.concatenate(in_mm), 95)),
    }


def _surface(mask: np.ndarray) -> np.ndarray:
    """Its voxels with a face outside it. Shifted views are several times faster than SciPy's erosion."""
    padded, interior = np.pad(mask, 1), mask.copy()
    for axis, size in enumerate(mask.shape):
        for start in (0, 2):
            interior &= padded[
                (*[slice(1, -1)] * axis, slice(start, start + size), *[slice(1, -1)] * (mask.ndim - axis - 1))
            ]
    return np.asarray(mask & ~interior)


def _distances(start: np.ndarray, surface: np.ndarray, spacings: Sequence[np.ndarray]) -> list[np.ndarray]:
    """From each voxel of one surface to the nearest of another, at each of these spacings."""
    points, goals = np.argwhere(start & ~surface), np.argwhere(surface)
    shared = np.zeros(np.count_nonzero(start) - len(points))

    def nearest(spacing: np.ndarray) -> np.ndarray:
        # A tree is slow for points far from the surface, of which a speckled mask has very many.
        if len(points) > SPECKLED * len(goals) + start.size / 200:
            # Its own distances, for every voxel of the box, would take several times the memory.
            closest = ndimage.distance_transform_edt(~surface, spacing, return_distances=False, return_indices=True)
            return np.asarray(np.linalg.norm((closest[(slice(None), *points.T)].T - points) * spacing, axis=1))
        tree = KDTree(goals * spacing, balanced_tree=False, compact_nodes=False)
        return np.asarray(tree.query(points * spacing, workers=-1)[0])

    return [np.concatenate([shared, nearest(spacing)]) for spacing in spacings]


def score_case(mask: Scan, item: ScoringItem) -> list[Row]:
    """Score a mask of class indices against an item's label, with all components and with the largest."""
    label, labelling = item.get("label"), item.get("labelling")
    if label is None or labelling is None:
        return []
    axes, rows = memory_order(mask.volume), []
    drawn, truth = (scan.volume.transpose(axes) for scan in (mask, labelling.read(label, mask)))
    spacing, box = mask.spacing[axes], bounding_box(either) if (either := drawn | truth).max() else ()
    drawn, truth = np.ascontiguousarray(drawn[box]), np.ascontiguousarray(truth[box])
    for number, structure in enumerate(labelling.structures, start=1):
        if number in labelling.unlabelled:
            continue
        name, pred, present = structure.name, drawn == number, truth == number
        if (either := pred | present).any():
            box = bounding_box(either)
            pred, present = np.ascontiguousarray(pred[box]), np.ascontiguousarray(present[box])
        largest = largest_component(pred.transpose(np.argsort(axes))).transpose(axes)  # ties go by the index
        scores = {ALL: score_structure(pred, present, spacing)}
        scores[LARGEST] = scores[ALL] if np.array_equal(largest, pred) else score_structure(largest, present, spacing)
        about = {"data": item["data"], "case": item["case"], "labels_trained_on": item["labels_trained_on"]}
        rows += [about | {"structure": name, "components": components} | score for components, score in scores.items()]
    return rows
