"""Dice and surface distances of one case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from scanbridge.common.masks import bounding_box, largest_component, memory_order
from scanbridge.data.items import ScoringItem
from scanbridge.io.scan import Scan
from scanbridge.metrics.distances import distances_to, extended_axes, surface_of

Row = dict[str, Any]

SIZED, UNSIZED = ("asd_voxels", "asd_mm", "hd95_mm"), ("asd_pixels", "hd95_pixels")  # a row's distances
MEASURES = ("dice", *SIZED, *UNSIZED)
STATUSES = ("found", "missed", "spurious", "absent")
ALL, LARGEST = "all", "largest"  # which components of a prediction are scored


def score_structure(
    pred: np.ndarray,
    truth: np.ndarray,
    spacing: np.ndarray | None,
    known: np.ndarray | None = None,
    axes: Sequence[int] | None = None,
) -> Row:
    """`status`, Dice in percent, and the distances. Without a `spacing` they are in pixels.

    A structure that is `missed` or `spurious` has Dice 0 and no distances. One that is `absent` from both masks has no
    score at all, since predicting nothing deserves no credit.

    Args:
        known: the voxels that count, if the label marks others to be ignored.
        axes: the whole scan's `extended_axes`, if these arrays are only a part of it.
    """
    if known is not None:
        pred, truth = pred & known, truth & known
    predicted, present = int(np.count_nonzero(pred)), int(np.count_nonzero(truth))
    names = UNSIZED if spacing is None else SIZED
    if not (predicted and present):
        status = "missed" if present else "spurious" if predicted else "absent"
        return {"status": status, "dice": None if status == "absent" else 0.0} | dict.fromkeys(names)

    axes, box = axes or extended_axes(pred.shape, known), bounding_box(pred | truth)
    pred, truth, known = pred[box], truth[box], None if known is None else known[box]
    first, second = surface_of(pred, axes, known), surface_of(truth, axes, known)

    def asd_and_hd95(steps: np.ndarray) -> tuple[float, float]:
        both = distances_to(first, second, steps), distances_to(second, first, steps)
        return float(np.mean([each.mean() for each in both])), float(np.percentile(np.concatenate(both), 95))

    on_grid = asd_and_hd95(np.ones(pred.ndim))
    distances = on_grid if spacing is None else (on_grid[0], *asd_and_hd95(spacing))
    dice = 200 * int(np.count_nonzero(pred & truth)) / (predicted + present)
    return {"status": "found", "dice": dice} | dict(zip(names, distances, strict=True))


def score_case(mask: Scan, item: ScoringItem) -> list[Row]:
    """Score a mask of class indices against an item's label, with all components and with the largest."""
    label, labelling = item.get("label"), item.get("labelling")
    if label is None or labelling is None:
        return []
    order, rows = memory_order(mask.volume), []
    drawn, truth = (scan.volume.transpose(order) for scan in (mask, labelling.read(label, mask)))
    spacing = mask.spacing[order] if mask.has_size and not mask.is_picture else None
    has_ignored = truth.min() < 0
    axes = extended_axes(truth.shape, truth >= 0 if has_ignored else None)
    box = bounding_box(either) if (either := np.maximum(drawn, truth)).max() else ()
    drawn, truth = np.ascontiguousarray(drawn[box]), np.ascontiguousarray(truth[box])
    for number, structure in enumerate(labelling.structures, start=1):
        if number in labelling.unlabelled:
            continue
        pred, present = drawn == number, truth == number
        box = bounding_box(either) if (either := pred | present).any() else ()
        pred, present = np.ascontiguousarray(pred[box]), np.ascontiguousarray(present[box])
        largest = largest_component(pred.transpose(np.argsort(order))).transpose(order)  # ties go by the index
        against = (present, spacing, truth[box] >= 0 if has_ignored else None, axes)
        scores = {ALL: score_structure(pred, *against)}
        scores[LARGEST] = scores[ALL] if np.array_equal(largest, pred) else score_structure(largest, *against)
        about = {"data": item["data"], "case": item["case"], "labels_trained_on": item["labels_trained_on"]}
        about |= {"structure": structure.name}
        rows += [about | {"components": components} | score for components, score in scores.items()]
    return rows
