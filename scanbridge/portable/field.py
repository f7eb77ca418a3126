"""Finding the common field in a scan that sees more, without labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

Box = tuple[slice, ...]

# An axis is cut only where the scan is this many times the field. Less is ordinary variation between patients.
SLACK = 1.2
# The vote of a structure that is nowhere to be seen, so that one miss cannot veto a place.
LEAST_VOTE = 0.05
# Scans are aimed at their subject: the prior's standard deviation, as a share of the scan's size.
AIM = 0.2


class Usual(NamedTuple):
    """How a structure usually lies. Lengths are in millimetres, ordered slice, row, column.

    Attributes:
        offset: from the centre of all structures to its own.
        spread: its voxels' standard deviation along each axis.
        volume: in millilitres.
    """

    offset: Sequence[float]
    spread: Sequence[float]
    volume: float


def box_around(shape: Sequence[int], voxels: Sequence[int] | None, centre: Sequence[float] | np.ndarray | None) -> Box:
    """A field of this many `voxels` around `centre` (by default the scan's), moved to lie inside the scan."""
    sides = []
    for axis, (size, field) in enumerate(zip(shape, voxels or shape, strict=True)):
        length = field if size > SLACK * field else size
        middle = (size - 1) / 2 if centre is None else centre[axis]
        start = int(np.clip(round(middle - (length - 1) / 2), 0, size - length))
        sides.append(slice(start, start + length))
    return tuple(sides)


def is_wider(shape: Sequence[int], voxels: Sequence[int] | None) -> bool:
    return any(side.stop - side.start < size for side, size in zip(box_around(shape, voxels, None), shape, strict=True))


def vote_for_centre(probabilities: np.ndarray, spacing: np.ndarray, structures: Sequence[Usual]) -> np.ndarray:
    """The voxel around which the predicted structures are arranged most as they are in the source's labels.

    Each structure votes for the places that lie its usual offset away. Its vote is full once it has its usual volume
    there, so a large false blob of one class loses to several structures that agree.
    """
    shape = probabilities.shape[1:]
    score = np.zeros(shape)
    for probability, structure in zip(probabilities[1:], structures, strict=True):
        spread = np.array(structure.spread)
        nearby = ndimage.gaussian_filter(probability, spread / spacing, mode="constant", truncate=2.5)
        # What a Gaussian blob of the usual volume and spread would reach after that smoothing.
        usual = 1000 * structure.volume / np.prod(np.sqrt(4 * np.pi) * spread)
        vote = ndimage.shift(nearby / usual, -np.array(structure.offset) / spacing, order=0)
        score += np.log(LEAST_VOTE + np.tanh(vote))
    for offset in np.ix_(*(np.linspace(-0.5, 0.5, size) for size in shape)):
        score -= (offset / AIM) ** 2 / 2
    return np.array(np.unravel_index(score.argmax(), shape))
