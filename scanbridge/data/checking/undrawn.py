"""Organs that some labels lack, although their scans show the place where the other labels have them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

MOST_COMPARED = 30  # cases
# An organ's size is steady from case to case, and a lesion's is not. This is its upper quartile over its lower one.
STEADY = 2.0
FEW_CASES = 6  # so few that two which agree on a structure are a third of them
RARE = 0.1  # of the cases


class Place(NamedTuple):
    """Of a structure. `centre` is measured from the middle of its scan, along R, A and S."""

    centre: np.ndarray
    volume: float


class Anatomy(NamedTuple):
    """One label's structures by name.

    Attributes:
        reach: from the middle of its scan to the edges.
        unknown: the volume that is ignored, in which a structure may lie.
    """

    places: dict[str, Place]
    reach: np.ndarray
    unknown: float
    is_slice: bool


def are_rare(some: int, among: int) -> bool:
    return some <= max(1, RARE * among)


def undrawn_organs(cases: Mapping[str, Anatomy]) -> dict[str, list[str]]:
    """By structure, the cases that seem to lack only its label. A lesion, which any scan may lack, is never named."""
    found = {}
    for name in dict.fromkeys(name for anatomy in cases.values() for name in anatomy.places):
        having = [anatomy for anatomy in cases.values() if name in anatomy.places]
        lacking = {case: anatomy for case, anatomy in cases.items() if name not in anatomy.places}
        low, usual, high = np.percentile([anatomy.places[name].volume for anatomy in having], [25, 50, 75])
        if high > STEADY * low or len(having) < (2 if len(cases) <= FEW_CASES else 3):
            continue
        # A single slice may pass above or below any organ.
        if having[0].is_slice and not are_rare(len(lacking), len(cases)):
            continue
        radius = np.sqrt(usual / np.pi) if having[0].is_slice else np.cbrt(usual * 3 / 4 / np.pi)
        found[name] = [
            case
            for case, anatomy in lacking.items()
            if anatomy.unknown < usual / 2 and _shows_place(anatomy, name, having[:MOST_COMPARED], radius)
        ]
    return {name: lacking for name, lacking in found.items() if lacking}


def _shows_place(anatomy: Anatomy, name: str, others: Sequence[Anatomy], radius: float) -> bool:
    """Whether the other cases agree on where the structure would be, and that lies within the scan."""
    guesses = []
    for other in others:
        shifts = [anatomy.places[n].centre - other.places[n].centre for n in anatomy.places if n in other.places]
        guesses.append(other.places[name].centre + (np.median(shifts, axis=0) if shifts else 0))
    centre = np.median(guesses, axis=0)
    return bool(np.median(np.linalg.norm(guesses - centre, axis=1)) <= radius and (abs(centre) <= anatomy.reach).all())
