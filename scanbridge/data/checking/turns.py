"""Labels that fit their images better when they are turned, transposed or mirrored."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scanbridge.common.masks import bounding_box

MOST_EDGES = 1500  # along each axis
REACH = 2  # voxels from just inside an outline to outside it
# A label that shows nothing visible, such as a tumour on the wrong sequence, fits by chance up to about 0.35.
CLEAR_FIT, LEAST_GAIN = 0.42, 0.25
CHANCE = 6  # times the spread of a fit that few edges give
# A faint structure gives itself away in a folder, where one turn helps nearly all of at least so many labels.
FEWEST_CASES, NEARLY_ALL, FAINT_FIT = 8, 0.9, 0.2


class Turn(NamedTuple):
    """A label's axes in a new `order`, of which some then run backwards."""

    order: tuple[int, ...]
    backwards: tuple[bool, ...]

    def in_words(self, is_picture: bool) -> str:
        """What to do to the label."""
        axes = "xyz"
        moved = [axes[new] for new, old in enumerate(self.order) if new != old]
        mirrored = list(itertools.compress(axes, self.backwards))
        if is_picture and moved and len(mirrored) == 1:
            return f"turned by 90° {'clockwise' if mirrored == ['x'] else 'anticlockwise'}"
        if is_picture and not moved:
            return {"x": "mirrored left to right", "y": "mirrored top to bottom"}.get(
                "".join(mirrored), "turned by 180°"
            )
        order = ", ".join(axes[old] for old in self.order)
        steps = ["transposed" + f" to the axis order {order}" * (not is_picture)] * bool(moved)
        return " and then ".join(steps + [f"mirrored along {' and '.join(mirrored)}"] * bool(mirrored))


UNTURNED = Turn((0, 1, 2), (False, False, False))


class Fits(NamedTuple):
    """For each turn, how consistently the image gets brighter or darker across the label's outlines, from 0 to 1."""

    by_turn: dict[Turn, float]
    edges: int
    is_picture: bool

    @property
    def clear_turn(self) -> Turn | None:
        turn = max(self.by_turn, key=self.by_turn.__getitem__)
        least = self.by_turn[UNTURNED] + max(LEAST_GAIN, CHANCE / math.sqrt(self.edges))
        return turn if self.by_turn[turn] >= max(CLEAR_FIT, least) else None


def fits_of(label: np.ndarray, image: np.ndarray, axes: Sequence[int], is_picture: bool) -> Fits | None:
    """`image` has channels first. Only outlines that are crossed along `axes` count."""
    inside, outside, sides = _edges(label, axes)
    if not len(sides):
        return None

    def fit(turn: Turn) -> float:
        steps = _look_up(image, inside, turn) - _look_up(image, outside, turn)
        return max(float(np.abs(np.bincount(sides, np.sign(channel))).sum()) for channel in steps) / len(sides)

    return Fits({turn: fit(turn) for turn in _turns(label.shape)}, len(sides), is_picture)


def turned_labels(fits: Mapping[str, Fits]) -> dict[str, str]:
    """By case, what would put its label right."""
    turns = _shared_turn(fits) | {case: turn for case, own in fits.items() if (turn := own.clear_turn)}
    return {case: turns[case].in_words(own.is_picture) for case, own in fits.items() if case in turns}


def _shared_turn(fits: Mapping[str, Fits]) -> dict[str, Turn]:
    pairs: dict[Turn, dict[str, tuple[float, float]]] = defaultdict(dict)
    for case, own in fits.items():
        for turn, fit in own.by_turn.items():
            pairs[turn][case] = fit, own.by_turn[UNTURNED]
    found, best = {}, FAINT_FIT
    for turn, cases in pairs.items():
        helped = [case for case, (fit, unturned) in cases.items() if fit > unturned]
        fit, unturned = np.mean(list(cases.values()), axis=0)
        if len(helped) >= max(FEWEST_CASES, NEARLY_ALL * len(cases)) and fit >= max(best, 2 * unturned):
            found, best = dict.fromkeys(helped, turn), fit
    return found


def _turns(shape: tuple[int, ...]) -> Iterator[Turn]:
    """All that keep the shape. After any other, the label would not have been read."""
    for order in itertools.permutations(range(3)):
        if all(shape[old] == size for old, size in zip(order, shape, strict=True)):
            for backwards in itertools.product(*((False, True) if size > 1 else (False,) for size in shape)):
                yield Turn(order, backwards)


def _edges(label: np.ndarray, axes: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of voxels inside and outside an outline, and for each a number that says which two values meet there."""
    box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in bounding_box(label))
    found = []
    for axis in axes:
        step, differs = np.eye(3, dtype=int)[axis], np.diff(label[box], axis=axis) != 0
        places = np.flatnonzero(differs)
        places = places[:: 1 + len(places) // MOST_EDGES]
        first = np.transpose(np.unravel_index(places, differs.shape)) + [side.start for side in box]
        values = label[tuple(first.T)].astype(int), label[tuple((first + step).T)].astype(int)
        outwards = np.where(values[0] > values[1], 1, -1)[:, None] * step
        inside = np.where(outwards < 0, first + step, first)
        outside = np.clip(inside + REACH * outwards, 0, np.array(label.shape) - 1)
        found.append((inside, outside, np.maximum(*values) * 2**16 + np.minimum(*values)))
    inside, outside, sides = map(np.concatenate, zip(*found, strict=True))
    return inside, outside, np.unique(sides, return_inverse=True)[1]


def _look_up(image: np.ndarray, points: np.ndarray, turn: Turn) -> np.ndarray:
    turned = points[:, turn.order]
    return np.asarray(image[:, *np.where(turn.backwards, np.array(image.shape[1:]) - 1 - turned, turned).T])
