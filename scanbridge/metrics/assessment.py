"""An estimate of a mask's Dice without any label, and the reasons to distrust it. docs/review.md has the method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scanbridge.metrics.agreement import overlaps_of
from scanbridge.metrics.confidence import is_unfamiliar, structure_confidence
from scanbridge.metrics.plausibility import (
    Coverage,
    Found,
    common_centre,
    coverage_of,
    find_structure,
    is_misplaced,
    out_of_view,
    reversed_axes,
    runs_on,
)
from scanbridge.planning.contract import AXCODES, Plane
from scanbridge.planning.signature import LabelPlan
from scanbridge.prediction import Prediction

CEILING = 0.97  # for a score, unless the grid allows less
DOUBTED = 0.5  # what is left of a score where a structure is misplaced, or the scan may be mirrored
LOW_CASE, LOW_STRUCTURE = 0.62, 0.4
UNTESTED = "came without probabilities or a second opinion, so its confidence only says that it is plausible"
DIRECTIONS = {"L": "left to right", "P": "front to back", "S": "head to foot", "I": "head to foot"}


class Assessment(NamedTuple):
    """Scores estimate Dice, from 0 to 1.

    Attributes:
        confidence: the mean of the structures' scores.
        structure_scores: None for one that lies mostly outside the scan, or that may be absent and was not found.
        coverage: `cut` or `outside`, for each structure that the scan does not hold whole.
        flags: the reasons to distrust the mask, in words.
    """

    confidence: float
    unfamiliar: bool
    structure_scores: dict[str, float | None]
    coverage: dict[str, Coverage]
    flags: list[str]


def assess(prediction: Prediction, labels: Sequence[LabelPlan]) -> Assessment:
    """Whatever a prediction or the labels lack is left out: probabilities, second opinions, or the anatomy."""
    mask, grid, spacing = prediction.mask, prediction.grid, np.array(prediction.grid.spacing)
    own = structure_confidence(prediction.own_probabilities(len(labels) + 1), labels, grid.millilitres)
    agreement = overlaps_of(prediction, labels).agreement if prediction.opinions else own.confidence
    structures = [find_structure(mask == number, label, spacing) for number, label in enumerate(labels, start=1)]
    centre = common_centre(structures, agreement)
    beyond = out_of_view(structures, agreement, spacing, mask.shape)
    coverage = [coverage_of(*each) for each in zip(structures, beyond, strict=True)]
    mirrored = {*prediction.mirrored, *([] if grid.any_angle else reversed_axes(structures))}
    flags = [*prediction.flags, *(f"may be mirrored {_direction(axis, grid.plane)}" for axis in sorted(mirrored))]
    flags += [UNTESTED] * (prediction.probabilities is None and not prediction.opinions)

    # Without labels that have tested the model, its own probabilities must say how good a mask is that all agree on.
    best = prediction.dice_if_agreed or own.confidence * [min(CEILING, (x.grid_dice or 100) / 100) for x in labels]

    scores: list[float | None] = []
    for found, far, covered, agreed, most in zip(structures, beyond, coverage, agreement, best, strict=True):
        if (far and covered != "whole") or not (found.size or found.label.usual.always_present):
            scores.append(None)
            continue
        misplaced = not grid.any_angle and is_misplaced(found, centre)
        score = most * agreed / found.oddness
        scores.append(round(float(score * (DOUBTED if misplaced or mirrored - {0} else 1)), 3))
        flags += _reasons(found, misplaced, score, "area" if mask.shape[0] == 1 else "volume")

    confidence = _overall(scores, structures, own.confidence)
    unfamiliar = is_unfamiliar(own, labels, prediction.usual_confidence)
    flags += ["is unlike the scans that the model knows"] * unfamiliar
    flags += [f"the estimated Dice is only {100 * confidence:.0f}"] * (confidence < LOW_CASE)
    names = [label.name for label in labels]
    partial: dict[str, Coverage] = {
        name: covered for name, covered in zip(names, coverage, strict=True) if covered != "whole"
    }
    return Assessment(confidence, unfamiliar, dict(zip(names, scores, strict=True)), partial, flags)


def _overall(scores: Sequence[float | None], structures: Sequence[Found], confidence: np.ndarray) -> float:
    """Structures that may be absent count by their size, so that a speck of fluid does not outweigh a pool."""
    scored = [
        (s, 1 if f.label.usual.always_present else f.size)
        for s, f in zip(scores, structures, strict=True)
        if s is not None
    ]
    if not scored:  # finding nothing may be right, unless it was a near thing
        return round(float(confidence.mean()), 4)
    return round(float(np.average([score for score, _ in scored], weights=[weight for _, weight in scored])), 4)


def _reasons(found: Found, misplaced: bool, score: float, size: str) -> Iterator[str]:
    name = found.label.name
    if not found.size:
        yield f"{name} was not found"
    elif found.oddness > 1 and found.size > 1:
        yield f"{name} is {found.size:.0f} times its usual {size}"
    elif found.oddness > 1:
        yield f"{name} has {found.size:.0%} of its usual {size}"
    elif runs_on(found):
        yield f"{name} reaches much farther than usual"
    elif misplaced:
        yield f"{name} is not in its usual place among the others"
    elif score < LOW_STRUCTURE and found.label.usual.always_present and not found.is_cut:
        yield f"{name} is doubtful"


def _direction(axis: int, plane: Plane | None) -> str:
    if plane:
        return DIRECTIONS[AXCODES[plane][axis]]
    return "left to right" if axis == 2 else "top to bottom"
