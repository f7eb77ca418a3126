"""From contours to pixels and back. Points are (x, y) in pixels, whose centres have whole coordinates.

DICOM's rules for holes are in PS3.3 C.8.8.6.3.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

ON_THE_LINE = 0.02  # pixels
# A contour runs a hair inside its pixels' edges, so that readers which round its points land on those pixels too.
LEVEL = 0.52
# A keyhole's channel runs this far beside the pixels' centres, since readers disagree about a centre on a line.
BESIDE = 0.25


def filled(contours: Sequence[np.ndarray], shape: Sequence[int], xor: bool = False) -> np.ndarray:
    """The pixels of one structure in one slice. A centre on a contour always counts, as the standard says.

    Contours add up, except that one which lies wholly within another is a hole, as many programs write holes.
    With `xor`, the pixels inside an odd number of contours count instead.
    """
    areas, lines = zip(*(_covered(contour, shape) for contour in contours), strict=True)
    mask = np.zeros(shape[0] * shape[1], bool)
    for pixels in areas if xor else _without_holes(areas, contours, mask.size):
        mask[pixels] = ~mask[pixels] if xor else True
    mask[np.concatenate(lines)] = True
    return mask.reshape(shape)


def _covered(contour: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the pixels whose centres are inside a contour or on it, and of those on it.

    scikit-image tests every pixel against every edge, which is too slow for a body's outline, so this counts crossings.
    """
    corner = np.floor(contour.min(axis=0)).clip(0, shape).astype(int)
    box = (np.ceil(contour.max(axis=0)) + 1).clip(0, shape).astype(int) - corner
    starts = contour - corner
    on_columns, on_rows = (_crossings(starts, np.roll(starts, -1, axis=0), axis, box[axis]) for axis in (0, 1))
    flips = np.zeros((box[0] + 1, box[1]), bool)
    columns, rows = np.ceil(on_rows[:, 0]).clip(0, box[0]), on_rows[:, 1].round()
    np.logical_xor.at(flips, (columns.astype(int), rows.astype(int)), True)
    inside = np.logical_xor.accumulate(flips[:-1])

    points = np.concatenate([starts, on_columns, on_rows])
    centres = points.round()
    is_centre = (np.abs(points - centres) < ON_THE_LINE) & (centres >= 0) & (centres < box)
    line = tuple(centres[is_centre.all(axis=1)].astype(int).T)
    inside[line] = True
    indices = np.add.outer((corner[0] + np.arange(box[0])) * shape[1], corner[1] + np.arange(box[1]))
    return indices[inside], indices[line]


def _crossings(starts: np.ndarray, ends: np.ndarray, axis: int, size: int) -> np.ndarray:
    """The points at which edges pass a whole coordinate below `size`. Of an edge's two ends, only the lower counts."""
    first, stop = np.ceil(np.sort([starts[:, axis], ends[:, axis]], axis=0)).clip(0, size).astype(int)
    counts = stop - first
    edges = np.repeat(np.arange(len(counts)), counts)
    coordinates = first[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    steps = ends[edges] - starts[edges]
    return np.asarray(starts[edges] + steps * ((coordinates - starts[edges, axis]) / steps[:, axis])[:, None])


def _signed_area(contour: np.ndarray) -> float:
    x, y = (contour - contour[0]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _without_holes(areas: Sequence[np.ndarray], contours: Sequence[np.ndarray], size: int) -> list[np.ndarray]:
    """The pixels of each contour that lies in no other, less those that the contours within it give in the same way."""
    # A contour that is listed twice counts once. The two sides of a thin ring may coincide too, but run opposite ways.
    distinct = {(round(_signed_area(c), 2), area.tobytes()): area for c, area in zip(contours, areas, strict=True)}
    regions = [distinct[key] for key in sorted(distinct, key=lambda key: abs(key[0])) if key[1]]
    if len(regions) < 2:
        return regions
    sizes = np.array([len(region) for region in regions])
    covers = sparse.csr_array(
        (np.ones(sizes.sum(), np.int32), np.concatenate(regions), np.cumsum([0, *sizes])), (len(regions), size)
    )
    holds = np.tril((covers @ covers.T).toarray() == sizes, -1)  # whether a row's contour holds a smaller column's
    for outer in np.flatnonzero(holds.any(axis=1)):
        holes = np.flatnonzero(holds[outer] & ~holds[holds[outer]].any(axis=0))
        regions[outer] = regions[outer][~np.isin(regions[outer], np.concatenate([regions[n] for n in holes]))]
    return [regions[n] for n in np.flatnonzero(~holds.any(axis=0))]


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """One closed contour for each piece of a slice's mask. It reaches each hole through a channel, as a keyhole.

    Readers differ on a contour within another, and plastimatch fills it. All read a keyhole alike.
    """
    from skimage.measure import find_contours  # slow to import, and reading needs none of it

    padded = np.pad(mask, 1)
    loops = [closed[:-1] for closed in find_contours(padded, LEVEL)] if mask.any() else []
    # Each point lies between a pixel of the mask and one outside it, and is known by the edge that they share.
    edges = [list(map(tuple, (np.floor(loop) + np.ceil(loop)).astype(int).tolist())) for loop in loops]
    places = {edge: (number, index) for number, own in enumerate(edges) for index, edge in enumerate(own)}
    contours: list[np.ndarray] = []
    detours: list[dict[int, np.ndarray]] = [{} for _ in loops]
    # A channel leads from a hole's lowest x to a loop that reaches lower still, so holes are joined from the far end.
    for number in sorted(range(len(loops)), key=lambda number: min(edges[number]), reverse=True):
        first = edges[number].index(min(edges[number]))
        parts = [detours[number].get(index, point) for index, point in enumerate(loops[number])]
        points = np.vstack(parts[first:] + parts[:first])
        x, y = int(points[0, 0]), round(points[0, 1])
        if not padded[x, y]:  # no mask comes before it, so it is an outer contour
            contours.insert(0, _corners(points) - 1)
            continue
        start = np.flatnonzero(~padded[:x, y])[-1] + 1
        other, index = places[2 * start - 1, 2 * y]
        channel = np.array([loops[other][index], *((end, y + BESIDE) for end in sorted({start, x}))])
        detours[other][index] = np.vstack([channel, points, points[0], channel[::-1]])
    return contours


def _corners(points: np.ndarray) -> np.ndarray:
    """A straight run needs only its ends."""
    before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
    return np.asarray(points[~np.isclose(before, after).all(axis=1)])
