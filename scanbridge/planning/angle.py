"""Whether an anatomy lies at a fixed angle in its slices, as an abdomen does and a short-axis heart does not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from scanbridge.planning.contract import Plane
from scanbridge.planning.geometry import along
from scanbridge.planning.survey import ScanSurvey

BINS = 16
FEWEST_CASES = 3  # fewer say nothing about what is usual
CLEAR_GAIN = 0.15  # in overlap, from 0 to 1
OFF_CENTRE = 3.0  # standard deviations


def has_fixed_angle(scans: Sequence[ScanSurvey], plane: Plane | None) -> bool:
    """It has if the structures keep to one side of the scan, or fit the other cases' clearly best when not turned."""
    cases = [{c: along(plane, s.points.T)[1:].T for c, s in scan.structures.items()} for scan in scans]
    cases = [case for case in cases if case]
    if len(cases) < FEWEST_CASES:
        return True
    return _off_centre(cases) > OFF_CENTRE or _gain_of_own_angle(cases) > CLEAR_GAIN


def _off_centre(cases: Sequence[dict[int, np.ndarray]]) -> float:
    """How far the structures lie from the scan's middle, against how much that varies and how large they are."""
    points = [np.concatenate(list(case.values())) for case in cases]
    centres = np.array([each.mean(axis=0) for each in points])
    size = np.median([each.std(axis=0) for each in points], axis=0)
    return float(np.max(np.abs(centres.mean(axis=0)) / np.maximum(centres.std(axis=0), size / 2 + 1e-6)))


def _gain_of_own_angle(cases: Sequence[dict[int, np.ndarray]]) -> float:
    classes = sorted({number for case in cases for number in case})
    shapes = np.array([_silhouettes(case, classes) for case in cases])
    others = (shapes.sum(axis=0) - shapes) / (len(shapes) - 1)
    own, *turned = (np.minimum(np.rot90(shapes, turns, (2, 3)), others).sum() / len(shapes) for turns in range(4))
    return float(own - np.mean(turned))


def _silhouettes(case: dict[int, np.ndarray], classes: Sequence[int]) -> np.ndarray:
    """Each structure seen through the slices, with all of them together centred and brought to one size."""
    everything = np.concatenate(list(case.values()))
    centre, radius = everything.mean(axis=0), 2 * np.linalg.norm(everything.std(axis=0)) + 1e-6
    counts = [
        np.histogramdd(case.get(number, np.empty((0, 2))) - centre, BINS, [(-radius, radius)] * 2)[0]
        for number in classes
    ]
    return np.asarray(ndimage.gaussian_filter(counts, (0, 0.7, 0.7)) / len(everything))
