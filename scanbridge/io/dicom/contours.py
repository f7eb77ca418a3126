"""From contours to pixels and back. Points are (x, y) in pixels, whose centres have whole coordinates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

ON_THE_LINE = 0.02  # pixels
# A contour runs a hair inside its pixels' edges, so that readers which round its points land on those pixels too.
LEVEL = 0.52


def filled(contours: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres lie on a contour, or inside an odd number of them. So an inner contour is a hole.

    Centres on the line count because many programs draw through a mask's outermost pixels. scikit-image tests every
    pixel against every edge, which is too slow for a body's outline, so this counts crossings row by row.
    """
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    on_columns, on_rows = (_crossings(starts, ends, axis, shape[axis]) for axis in (0, 1))
    flips = np.zeros((shape[0] + 1, shape[1]), bool)
    columns, rows = np.ceil(on_rows[:, 0]).clip(0, shape[0]), on_rows[:, 1].round()
    np.logical_xor.at(flips, (columns.astype(int), rows.astype(int)), True)
    inside = np.logical_xor.accumulate(flips[:-1])

    points = np.concatenate([starts, on_columns, on_rows])
    centres = points.round()
    is_centre = (np.abs(points - centres) < ON_THE_LINE) & (centres >= 0) & (centres < shape)
    inside[tuple(centres[is_centre.all(axis=1)].astype(int).T)] = True
    return np.asarray(inside)


def _crossings(starts: np.ndarray, ends: np.ndarray, axis: int, size: int) -> np.ndarray:
    """The points at which edges pass a whole coordinate below `size`. Of an edge's two ends, only the lower counts."""
    first, stop = np.ceil(np.sort([starts[:, axis], ends[:, axis]], axis=0)).clip(0, size).astype(int)
    counts = stop - first
    edges = np.repeat(np.arange(len(counts)), counts)
    coordinates = first[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    steps = ends[edges] - starts[edges]
    return np.asarray(starts[edges] + steps * ((coordinates - starts[edges, axis]) / steps[:, axis])[:, None])


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """A closed contour around each piece of a slice's mask, and around each hole."""
    from skimage.measure import find_contours  # slow to import, and reading needs none of it

    contours = []
    for closed in find_contours(np.pad(mask, 1), LEVEL) if mask.any() else ():
        points = closed[:-1] - 1
        before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
        contours.append(points[~np.isclose(before, after).all(axis=1)])  # a straight run needs only its ends
    return contours
