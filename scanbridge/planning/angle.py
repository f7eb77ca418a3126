"""Whether an anatomy lies at a fixed angle in its slices, as an abdomen does and a short-axis heart does not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from scanbridge.planning.contract import Plane
from scanbridge.planning.geometry import along
from scanbridge.planning.survey import ScanSurvey

BINS = 16
FEWEST_CASES = 3  # fewer say nothing about what is usual
CLEAR_GAIN = 0.15  # in overlap, from 0 to 1
OFF_CENTRE = 3.0  # standard deviations
# The length of the mean of directions that count as alike, and Rayleigh's statistic, which chance reaches once in 150.
ALIKE, BEYOND_CHANCE = 0.6, 5.0
LAYERED = 0.25  # the `grain` of pictures that show layers


def has_fixed_angle(scans: Sequence[ScanSurvey], plane: Plane | None) -> bool:
    """It has if the structures keep to one side of the scan or of each other, or fit the others' best unturned."""
    cases = [{c: along(plane, s.points.T)[1:].T for c, s in scan.structures.items()} for scan in scans]
    cases = [case for case in cases if case]
    if len(cases) < FEWEST_CASES:
        return True
    return _off_centre(cases) > OFF_CENTRE or _keep_their_sides(cases) or _gain_of_own_angle(cases) > CLEAR_GAIN


def show_layers(domains: Sequence[Sequence[ScanSurvey]]) -> bool:
    """Whether every domain's pictures show layers that run the same way, as those of ultrasound do under the probe."""
    grains = np.array([np.median([scan.grain for scan in scans]) for scans in domains])
    return bool((grains > LAYERED).all() or (grains < -LAYERED).all())


def _keep_their_sides(cases: Sequence[dict[int, np.ndarray]]) -> bool:
    """Whether one structure lies in the same direction from another, in the cases that have both."""
    directions = defaultdict(list)
    for case in cases:
        for (one, own), (other, theirs) in combinations(sorted(case.items()), 2):
            step, size = theirs.mean(axis=0) - own.mean(axis=0), np.linalg.norm(own.std(axis=0))
            directions[one, other].append(step / max(np.linalg.norm(step), size, 1e-6))  # nested ones have none
    lengths = [(np.linalg.norm(np.mean(each, axis=0)), len(each)) for each in directions.values()]
    return any(length > ALIKE and count * length**2 > BEYOND_CHANCE + np.log(len(lengths)) for length, count in lengths)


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
