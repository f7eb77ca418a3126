"""What in a B-scan is not the scanner's texture: saturated borders, and marks that its software burned in.

Images run from 0 to 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.transform import resize

Mark = tuple[float, float, float, float]  # top, left, bottom and right, as shares of the image

SATURATED = 0.9  # JPEG compression dims a thin white border
RINGING = 4  # pixels beside a border that JPEG compression disturbs
SHORTEST_BORDER = 0.1  # as a share of the edge. Bright tissue that reaches the edge is shorter.
FEWEST_FOR_MARKS = 8  # images, before anything counts as recurring
MARK_GRID = 256
MARK_CONTRAST = 0.04
STROKE_WINDOW = 9  # pixels. A stroke is under half as thick.
STROKE_CONTRAST = 0.25
SHORTEST_STROKE = 0.3  # as a share of the box. Without one so long, what is bright there is speckle.
LARGEST_MARK = 0.1  # as a share of the image. Anything larger is anatomy that happens to be aligned.


def saturated_border(image: np.ndarray) -> np.ndarray:
    """Saturated areas that lie along an edge, as left by aligning B-scans."""
    bright = image >= SATURATED
    edges: tuple[Any, ...] = (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1])
    if not any(bright[edge].any() for edge in edges):
        return np.zeros_like(bright)
    pieces, count = ndimage.label(bright)
    is_border = np.zeros(count + 1, dtype=bool)
    sizes = np.array([(0, 0), *((r.stop - r.start, c.stop - c.start) for r, c in ndimage.find_objects(pieces))])
    for edge, along in zip(edges, (1, 1, 0, 0), strict=True):
        if bright[edge].mean() >= SHORTEST_BORDER:
            touching = pieces[edge]  # a bright layer runs away from the edge, not along it
            is_border[touching] |= sizes[touching, along] >= sizes[touching, 1 - along]
    is_border[pieces[[0, 0, -1, -1], [0, -1, 0, -1]]] = True  # a wedge in a corner, however small
    return np.asarray(is_border[pieces] & bright)


def artefacts(image: np.ndarray, marks: Sequence[Mark] = ()) -> np.ndarray:
    """The pixels that must be neither learned nor scored."""
    mask = ndimage.maximum_filter(saturated_border(image), 2 * RINGING + 1)
    for mark in marks:
        box = _box(mark, image)
        mask[box] |= _strokes(image[box])
    return np.asarray(mask)


def bears(image: np.ndarray, mark: Mark) -> bool:
    """Whether thin strokes span the mark's box, both down and across. Another scanner's scale bar there is smaller."""
    inside = np.zeros(image.shape, dtype=bool)
    inside[RINGING:-RINGING, RINGING:-RINGING] = True  # a thin white border is a stroke too
    box = _box(mark, image)
    strokes = _strokes(image[box]) & (inside & ~artefacts(image))[box]
    return bool(strokes.any() and strokes.mean() < 0.6 and min(strokes.any(0).mean(), strokes.any(1).mean()) > 0.45)


def _box(mark: Mark, image: np.ndarray) -> tuple[slice, slice]:
    top, left, bottom, right = np.round(np.multiply(mark, 2 * image.shape)).astype(int)
    return np.s_[top:bottom, left:right]


def _strokes(box: np.ndarray) -> np.ndarray:
    """The mark's own lines and letters. Tissue may reach into its box, and a scan may lack the mark."""
    bright = box - ndimage.median_filter(box, STROKE_WINDOW) > STROKE_CONTRAST
    pieces = ndimage.find_objects(ndimage.label(bright, np.ones((3, 3)))[0]) if box.size else []
    longest = max((side.stop - side.start for piece in pieces for side in piece), default=0)
    if longest < SHORTEST_STROKE * min(box.shape):
        return np.zeros_like(bright)
    return np.asarray(ndimage.maximum_filter(bright, 5))


def find_marks(images: Sequence[np.ndarray]) -> list[Mark]:
    """Boxes around thin bright lines that recur at one place in most of a domain's images, each of another patient."""
    if len(images) < FEWEST_FOR_MARKS:
        return []
    details = []
    for image in images:
        small = resize(filled(image, artefacts(image)), (MARK_GRID, MARK_GRID), anti_aliasing=True)
        details.append(ndimage.maximum_filter(small - ndimage.median_filter(small, 5), 2))
    recurring = np.quantile(details, 0.3, axis=0)
    # Strong speckle is bright detail too, and in a few images some of it coincides.
    speckle = np.median(np.std(details, axis=(1, 2)))
    lines = recurring > np.median(recurring) + max(MARK_CONTRAST, 3 * speckle)
    boxes = ndimage.find_objects(ndimage.label(ndimage.maximum_filter(lines, 9))[0])
    corners = np.array([(r.start, c.start, r.stop, c.stop) for r, c in boxes]).reshape(-1, 4) / MARK_GRID
    # A sliver between a mark and the edge is no sample of the background, so it joins the mark.
    corners = np.where(np.abs(corners - corners.round()) < 0.04, corners.round(), corners)
    return [(t, le, b, r) for t, le, b, r in corners.tolist() if 0 < (b - t) * (r - le) <= LARGEST_MARK]


def filled(image: np.ndarray, mask: np.ndarray, most_reach: int = 12) -> np.ndarray:
    """The image with each masked pixel replaced by a random one from just beyond the mask's nearest edge."""
    if not mask.any() or mask.all():
        return image
    nearest = ndimage.distance_transform_edt(mask, return_distances=False, return_indices=True)[:, mask]
    away = nearest - np.array(np.nonzero(mask))
    random = np.random.default_rng(0)
    depth = np.linalg.norm(away, axis=0)
    # A thin line is filled from close by, so that the layers it crosses stay in place.
    step = np.minimum(depth + 1, most_reach) * (away / depth + random.uniform(-1, 1, away.shape))
    donor = np.clip(nearest + step.astype(int), 0, np.array(image.shape)[:, None] - 1)
    donor = np.where(mask[tuple(donor)], nearest, donor)
    result = image.copy()
    result[mask] = image[tuple(donor)]
    return result
