"""Turning a model's guesses on unlabelled scans into labels that are better than those guesses.

A network that was taught to ignore appearance finds a structure roughly, and spills into whatever lies beside it. But
within one domain an organ does have a brightness of its own, which the guesses themselves reveal. That does not hold
for a structure of many pieces, such as nuclei, whose pale ones would be lost a little more in each round.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from scanbridge.common.masks import IGNORED, bounding_box, largest_component
from scanbridge.planning.signature import LabelPlan
from scanbridge.prediction import Probabilities

IN_SLICE = ndimage.generate_binary_structure(2, 1)[None]
RING = 2  # pixels around a structure that show its surroundings, and by which it may grow
BINS = 32
RAREST = 2e-3  # added to each bin's share, so that a brightness is never impossible
SUREST = 1e-4  # added to probabilities, which bounds the network's say
# Robust standard deviations from a structure's brightness in the whole domain, beyond which a voxel is not of it.
OUTLIER = 3.0
# Of the scans' own spread. A structure that mostly saturates a CT window would otherwise have none.
LEAST_SPREAD = 0.1
# A guess with a smaller share in that range is either all wrong or of an unusual organ, and there is no telling which.
LEAST_USUAL = 0.1
# A structure with less of it away from its outline is thin, as vessels are. Its brightness is then mostly that of its
# surroundings, so the network's guess stays as it is.
LEAST_CORE = 0.62

Ranges = Sequence[tuple[float, float]]  # of one structure's brightness, in each channel


class Guess(NamedTuple):
    """A scan's channels on the plan's grid, the network's likeliest class at each voxel, and its probabilities."""

    image: np.ndarray
    mask: np.ndarray
    probabilities: Probabilities


def brightness_ranges(guesses: Sequence[Guess], structures: int) -> list[Ranges]:
    """Where each structure's brightness lies, over all scans, since in one of them most of a guess may be wrong."""
    ranges: list[list[tuple[float, float]]] = [[] for _ in range(structures)]
    for channel in range(len(guesses[0].image)):
        least_spread = LEAST_SPREAD * float(np.median([guess.image[channel].std() for guess in guesses]))
        for number, limits in enumerate(ranges, start=1):
            values = np.concatenate([guess.image[channel][guess.mask == number] for guess in guesses])
            middle = np.median(values) if values.size else 0.0
            spread = max(1.4826 * np.median(np.abs(values - middle)), least_spread) if values.size else 0.0
            limits.append((float(middle - OUTLIER * spread), float(middle + OUTLIER * spread)))
    return list(ranges)


def pseudo_label(
    guess: Guess,
    labels: Sequence[LabelPlan],
    ranges: Sequence[Ranges],
    network_weight: float,
    margin: float,
) -> np.ndarray:
    """Class indices, and `IGNORED` where the evidence is weak.

    Args:
        network_weight: the weight of the network's log-odds beside those of the brightness.
        margin: the log-odds that a voxel needs, either way, to be labelled.
    """
    best = np.full(guess.mask.shape, -np.inf, dtype=np.float32)
    result = np.zeros(guess.mask.shape, dtype=np.int16)
    for number, (label, limits) in enumerate(zip(labels, ranges, strict=True), start=1):
        guessed = guess.mask == number
        if not guessed.any():
            continue
        box = tuple(slice(max(0, side.start - RING), side.stop + RING) for side in bounding_box(guessed))
        probability = guess.probabilities[box].of_class(number).astype(np.float32)
        odds = np.log((probability + SUREST) / (1 - probability + SUREST))
        if label.usual.one_piece and ndimage.binary_erosion(guessed[box], IN_SLICE).sum() >= LEAST_CORE * guessed.sum():
            image = guess.image[(slice(None), *box)]
            within = [(low <= each) & (each <= high) for each, (low, high) in zip(image, limits, strict=True)]
            usual = guessed[box] & np.all(within, axis=0)
            if usual.sum() < LEAST_USUAL * guessed.sum():
                best[guessed & (best < 0)] = 0
                continue
            inside = largest_component(guessed[box] & ndimage.binary_fill_holes(usual, IN_SLICE))
            odds = network_weight * odds + _brightness_odds(image, inside)
            # Vessels and the like inside a structure belong to it.
            odds[ndimage.binary_fill_holes(odds > 0, IN_SLICE) & (odds <= 0) & guessed[box]] = margin
        result[box][odds > np.maximum(best[box], 0)] = number
        best[box] = np.maximum(best[box], odds)
    result[np.abs(best) < margin] = IGNORED
    return result


def _brightness_odds(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The log-odds near a structure, from this scan's histograms of its core and of the ring around it."""
    near = ndimage.binary_dilation(inside, IN_SLICE, RING)
    core = ndimage.binary_erosion(inside, IN_SLICE)

    def histogram(bins: np.ndarray) -> np.ndarray:
        shares = np.bincount(bins, minlength=BINS) / max(1, bins.size)
        return np.asarray(ndimage.gaussian_filter1d(shares, 1) + RAREST)

    def evidence(channel: np.ndarray) -> np.ndarray:
        bins = np.digitize(channel, np.linspace(channel.min(), channel.max(), BINS + 1)[1:-1])
        ratios = histogram(bins[core if core.any() else inside]) / histogram(bins[near & ~inside])
        return np.asarray(np.log(ratios)[bins])

    # Channels largely repeat each other, so together they count for no more than the clearest one.
    each = np.stack([evidence(channel) for channel in image])
    clearest = np.abs(each).max(axis=0)
    return np.where(near, each.sum(axis=0).clip(-clearest, clearest), -np.inf)
