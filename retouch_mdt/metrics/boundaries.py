"""The retina's inner and outer boundary in a B-scan, and how far a translation moves them."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

SMOOTHING = (2.0, 5.0)  # pixels, down and across
STEEPEST = 2  # rows a boundary may move from one column to the next
BEND_COST = 0.04  # for each such row, against an edge strength of at most about 1
THINNEST = 0.03  # the least distance between two boundaries, as a share of the height


def _best_path(strength: np.ndarray) -> np.ndarray:
    """The row in each column of the connected path that collects the most strength."""
    rows, columns = strength.shape
    moves = np.arange(-STEEPEST, STEEPEST + 1)
    origins = np.clip(np.arange(rows) + moves[:, None], 0, rows - 1)
    costs = BEND_COST * np.abs(moves)[:, None]
    came_from = np.zeros((columns, rows), dtype=np.int8)
    total = strength[:, 0]
    for column in range(1, columns):
        options = total[origins] - costs
        came_from[column] = options.argmax(axis=0)
        total = options.max(axis=0) + strength[:, column]
    path = np.empty(columns, dtype=int)
    path[-1] = total.argmax()
    for column in range(columns - 1, 0, -1):
        path[column - 1] = origins[came_from[column, path[column]], path[column]]
    return path


def _refined(strength: np.ndarray, path: np.ndarray) -> np.ndarray:
    """To a fraction of a pixel, by the top of the parabola through the path and its two neighbours."""
    above, on, below = (strength[np.clip(path + d, 0, len(strength) - 1), np.arange(len(path))] for d in (-1, 0, 1))
    curvature = np.minimum(above - 2 * on + below, -1e-6)
    return np.asarray(path + np.clip((above - below) / (2 * curvature), -0.5, 0.5))


def retina_boundaries(image: np.ndarray) -> np.ndarray:
    """The rows of the inner and the outer boundary in each column: an array of 2 × width.

    The two strongest edges that brighten downwards are the retina's surface and its bright outer band. The outer
    boundary is the strongest edge that darkens below the second.
    """
    slope = ndimage.gaussian_filter(image.astype(np.float32), SMOOTHING, order=(1, 0))
    slope /= np.percentile(np.abs(slope), 99.5) or 1.0
    rows = np.arange(len(slope))[:, None]
    first = _best_path(slope)
    second = _best_path(np.where(np.abs(rows - first) < THINNEST * len(slope), -2.0, slope))
    inner, band = np.sort([first, second], axis=0)
    outer = _best_path(np.where(rows <= band, -2.0, -slope))
    return np.stack([_refined(slope, inner), _refined(-slope, outer)])


def boundary_shift(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each of two results of `retina_boundaries`, the median distance over columns, in pixels."""
    return np.asarray(np.median(np.abs(after - before), axis=1))
