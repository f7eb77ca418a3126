"""Labels that were resampled like images, so that a structure has a rind of all the values below its own."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from scanbridge.common.masks import bounding_box

INTERPOLATED = (
    "a structure has a rind of lower values, which would count as other structures. "
    "Resample the original labels by nearest neighbour."
)
MOST_LINES = 40_000  # along each axis
RIND = 3  # voxels, at most
FEWEST_RAMPS, LEAST_SHARE = 30, 0.4  # of the places where a structure ends
WALL = 0.8  # of the ramps have a wall's value, and so much of a wall lies next to what it encloses


def interpolated_value(label: np.ndarray) -> int | None:
    """The value whose outline most often slopes down to the background through lower values, if any does often."""
    if label.max() < 2:
        return None
    label = np.pad(label[bounding_box(label)], RIND + 1)
    found, best = None, LEAST_SHARE
    for axis in range(3):
        tops, rinds = _ends(label, axis)
        ends, ramps = (np.bincount(each, minlength=int(label.max()) + 1) for each in (tops, tops[rinds > 0]))
        for value in np.flatnonzero(ramps >= FEWEST_RAMPS).tolist():
            share = ramps[value] / ends[value]
            if share >= best and not _is_wall(label, value, rinds[(tops == value) & (rinds > 0)]):
                found, best = value, share
    return found


def _ends(label: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Wherever a line along `axis` leaves a structure: its value, and the next one if that begins a ramp, or else 0."""
    step = 1 + int(np.sqrt(label.size / label.shape[axis] / MOST_LINES))
    forwards = np.moveaxis(label, axis, -1)[::step, ::step].ravel()
    line = np.concatenate([forwards, forwards[::-1]])
    at = 1 + np.flatnonzero((line[:-2] == line[1:-1]) & (line[1:-1] > line[2:]))
    after = line[at[:, None] + np.arange(1, RIND + 2)].astype(int)
    is_outside = np.logical_or.accumulate(after == 0, axis=1)
    is_falling = ((np.diff(after, axis=1) < 0) | is_outside[:, 1:]).all(axis=1)
    return line[at], np.where(is_falling & is_outside[:, -1], after[:, 0], 0)


def _is_wall(label: np.ndarray, value: int, rind: np.ndarray) -> bool:
    """A true wall, as a ventricle's, has one value, which is hardly found elsewhere."""
    counts = np.bincount(rind)
    if counts.max() < WALL * len(rind):
        return False
    is_near = ndimage.maximum_filter(label == value, 2 * RIND + 1)
    return bool(is_near[label == counts.argmax()].mean() >= WALL)
