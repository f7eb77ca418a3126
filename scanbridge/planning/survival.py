"""Whether small structures survive on a plan's grid, and a finer grid where they do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scanbridge.planning.contract import Geometry
from scanbridge.planning.geometry import along, rounded
from scanbridge.planning.outline import Outline

# A structure survives if its round trip to the grid and back reaches all three.
LEAST_MEAN_DICE = 0.75
LEAST_LOW_DICE = 0.5  # in nine cases of ten
LEAST_PIECES_KEPT = 0.9
SHARP_DICE = 0.91  # beyond which finer pixels add more to the time than to the score
# Another camera may show thinner structures. So pictures aim higher, while they stay at most so many patches wide.
SHARP_IN_PICTURES, MOST_PATCHES = 0.95, 6
LEAST_GAIN = 0.005
REFINEMENT = 1.2  # from one grid that is tried to the next


class Survival(NamedTuple):
    """`dice` is the mean over the cases. `margin` is negative for a structure that does not survive."""

    dice: float
    margin: float


def survival(outlines: Sequence[Outline], geometry: Geometry) -> Survival:
    """Of one structure on a plan's grid."""
    trips = [outline.round_trip(_zooms(outline, geometry)) for outline in outlines]
    dices, kept = [dice for dice, _ in trips], np.concatenate([pieces for _, pieces in trips])
    margins = [np.mean(dices) - LEAST_MEAN_DICE, np.percentile(dices, 10) - LEAST_LOW_DICE]
    margins += [kept.mean() - LEAST_PIECES_KEPT] if kept.size else []
    return Survival(float(np.mean(dices)), float(min(margins)))


def _own_spacing(outline: Outline, geometry: Geometry) -> np.ndarray:
    """Its scan's, in the plan's unit and order."""
    return np.ones(3) if geometry.unit == "pixel" else along(geometry.plane, outline.spacing)


def _zooms(outline: Outline, geometry: Geometry) -> np.ndarray:
    zooms = geometry.zooms(along(geometry.plane, np.array(outline.shape)), along(geometry.plane, outline.spacing))
    return zooms[np.argsort(along(geometry.plane, np.arange(3)))]


def refined(structures: Sequence[Sequence[Outline]], geometry: Geometry) -> Geometry:
    """The grid, made finer until all structures survive or it is as fine as the labelled scans are.

    Each turn refines the pixel or the slice step, whichever helps the endangered structures more.
    """
    keeps_slices = geometry.dimensions == 2
    finest = np.min([_own_spacing(outline, geometry) for outlines in structures for outline in outlines], axis=0)
    finest = np.minimum(geometry.spacing, finest if keeps_slices else [finest[0], *[finest[1:].min()] * 2])
    ways = [(1, REFINEMENT, REFINEMENT)] + [(REFINEMENT, 1, 1)] * (not keeps_slices)
    while endangered := [outlines for outlines in structures if survival(outlines, geometry).margin < 0]:
        spacings = [rounded(np.maximum(np.divide(geometry.spacing, way), finest)) for way in ways]
        finer = [geometry.model_copy(update={"spacing": each}) for each in spacings if each != geometry.spacing]
        if not finer:
            break
        gains = [sum(survival(outlines, grid).dice for outlines in endangered) for grid in finer]
        geometry = finer[int(np.argmax(gains))]
    return geometry


def sharpened(structures: Sequence[Sequence[Outline]], geometry: Geometry, least_pixel: float) -> Geometry:
    """The grid with finer pixels, down to `least_pixel`, for as long as they draw a thin structure clearly better."""
    own = min(_own_spacing(outline, geometry)[1:].min() for outlines in structures for outline in outlines)

    def worst(grid: Geometry) -> float:
        return min(survival(outlines, grid).dice for outlines in structures)

    def aim(grid: Geometry) -> float:
        patches = (grid.picture_side or np.inf) * REFINEMENT / min(grid.spacing[1:]) / min(grid.patch[1:])
        return SHARP_IN_PICTURES if patches <= MOST_PATCHES else SHARP_DICE

    while (dice := worst(geometry)) < aim(geometry):
        factor = min(REFINEMENT, min(geometry.spacing[1:]) / max(least_pixel, own))
        finer = geometry.model_copy(update={"spacing": rounded(np.divide(geometry.spacing, (1, factor, factor)))})
        if factor < 1.01 or worst(finer) < dice + LEAST_GAIN:
            break
        geometry = finer
    return geometry
