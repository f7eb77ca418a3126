"""The label values of a mask picture, which may be in colour, and whose edges JPEG or anti-aliasing may have blurred.

A colour's value depends on that colour alone, so it means the same structure in every file.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError

Colour = tuple[int, ...]  # red, green and blue, from 0 to 255
WHITE = (255, 255, 255)
MOST_COLOURS = 64
OTHER_COLOURS = 65269  # a prime that fits above the greys in 16 bits

# Differences between colours, in the band that differs most.
ROUNDING = 12  # JPEG keeps the colour of an area this well
NOISE = 40  # and that of most of its pixels this well
CONTRAST = 100  # Shades between two colours this far apart may be their blend.
AREA = 5  # pixels. A blurred edge is narrower than this.


def colour_value(colour: Colour) -> int:
    """A grey is its own value. Red is 1, green 2 and blue 4, and their mixtures add up. Others are above 255."""
    red, green, blue = colour
    if red == green == blue:
        return red
    if set(colour) == {0, 255}:
        return (red + 2 * green + 4 * blue) // 255
    return 256 + (red << 16 | green << 8 | blue) % OTHER_COLOURS


def mask_values(pixels: np.ndarray, is_lossy: bool, path: Path) -> np.ndarray:
    """`pixels` is indexed row, column, band: grey, or red, green and blue."""
    is_grey = bool((pixels == pixels[..., :1]).all())
    if is_grey and (pixels.dtype != np.uint8 or (pixels.max() < CONTRAST and not is_lossy) or not pixels.any()):
        return pixels[..., 0]  # numbers rather than shades
    if pixels.dtype != np.uint8:
        raise UserError(f"{path}: is a mask in colours of more than 8 bits. Save it with 8 bits a colour, or as grey.")
    if is_grey:
        shades, indices = np.arange(256).repeat(3).reshape(-1, 3), pixels[..., 0]
    else:
        packed, indices = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32), return_inverse=True)
        shades, indices = packed[:, None] >> np.array([16, 8, 0]) & 255, indices.reshape(pixels.shape[:2])
    if is_lossy or _is_blurred(pixels, indices):
        colours = _drawn_colours(shades, indices, is_lossy, path)
        indices = _sharpened(shades, indices, colours)
    elif is_grey:
        return indices
    else:
        colours = [tuple(shade) for shade in shades.tolist()]
    values = [colour_value(colour) for colour in colours]
    if len(set(values)) < len(values):
        raise UserError(f"{path}: two of its colours would get the same label value. Save it as grey values.")
    if not is_grey and 0 not in values and WHITE in colours and np.mean(indices == colours.index(WHITE)) > 0.5:
        raise UserError(f"{path}: is drawn on white, which would count as a structure. Make its background black.")
    return np.array(values, np.uint16)[indices]


def _is_flat(indices: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(ndimage.minimum_filter(indices, size) == ndimage.maximum_filter(indices, size))


def _is_blurred(pixels: np.ndarray, indices: np.ndarray) -> bool:
    """Whether the shades that fill no area are blends at edges, rather than thin structures."""
    shades = np.count_nonzero(np.bincount(indices.ravel()))
    if shades <= 2:
        return False
    solid = np.unique(indices[_is_flat(indices, 3)])
    if shades > 2 * len(solid) + 6:
        return True
    is_thin = ~np.isin(indices, solid)
    own = pixels[is_thin]
    low, high = (extreme(pixels, (3, 3, 1))[is_thin] for extreme in (ndimage.minimum_filter, ndimage.maximum_filter))
    return bool(len(own)) and ((low < own) & (own < high) & (high - low >= CONTRAST)).any(axis=1).mean() > 0.8


def _differences(shades: np.ndarray | Sequence[Colour], colour: Colour | np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(np.subtract(shades, colour)).max(axis=-1))


def _rounded(shade: np.ndarray, levels: Sequence[int]) -> Colour | None:
    """The colour made of `levels` that JPEG may have turned into `shade`."""
    colour = tuple(min(levels, key=lambda level: abs(level - band)) for band in shade.tolist())
    return colour if _differences(shade, colour) <= ROUNDING else None


def _drawn_colours(shades: np.ndarray, indices: np.ndarray, is_lossy: bool, path: Path) -> list[Colour]:
    """Those that fill areas exactly, and then the plain colours that explain what is left."""
    cause = "JPEG has blurred its colours" if is_lossy else "its colours blend into each other"
    unclear = UserError(
        f"{path}: {cause}, so it is unclear which are structures. "
        "If it is a mask, export it again as PNG, without smoothing."
    )
    areas = np.bincount(indices[_is_flat(indices, AREA if is_lossy else 3)], minlength=len(shades))
    colours: list[Colour] = []
    for index in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]:
        colour = (_rounded(shades[index], (0, 128, 255)) if is_lossy else None) or tuple(shades[index].tolist())
        gap = _differences(colours, colour).min() if colours else np.inf
        if gap > NOISE:
            colours.append(colour)
        elif gap > ROUNDING and areas[index] > 4 * AREA**2:  # too near to be told apart, and too large to be noise
            raise unclear
    colours = colours or [(0, 0, 0)]
    while guesses := _unexplained(shades, indices, colours):
        new = [guess for guess in guesses if guess and guess not in colours]
        if not new or len(colours) > MOST_COLOURS:
            raise unclear
        colours.append(new[0])
    if len(colours) == 1 and indices.min() < indices.max():  # such as the values 1 and 2, which JPEG does not keep
        raise unclear
    return colours


def _unexplained(shades: np.ndarray, indices: np.ndarray, colours: Sequence[Colour]) -> list[Colour | None]:
    """A guess at the colour of an area that has none of `colours`, and at that of pixels that are no blend of them."""
    guesses = []
    is_other = np.min([_differences(shades, colour) for colour in colours], axis=0) > NOISE
    areas, count = ndimage.label(ndimage.minimum_filter(is_other[indices], AREA))
    if count:
        largest = np.bincount(areas.ravel())[1:].argmax() + 1
        guesses.append(_rounded(np.median(shades[indices[areas == largest]], axis=0), (0, 128, 255)))
    # JPEG stores hue more coarsely than brightness, so that the edge of a coloured area may have any shade.
    is_coloured = ndimage.maximum_filter((~is_other & (np.ptp(shades, axis=1) > CONTRAST))[indices], AREA)
    distances = np.where(np.bincount(indices[~is_coloured], minlength=len(shades)), np.inf, 0)
    for first, second in itertools.combinations_with_replacement(np.array(colours), 2):
        line = second - first
        shares = ((shades - first) @ line / max(line @ line, 1)).clip(0, 1)
        distances = np.minimum(distances, _differences(shades, first + shares[:, None] * line))
    if distances.max() > CONTRAST:
        pure = (
            _rounded(shades[index], (0, 255)) for index in np.argsort(-distances)[:256] if distances[index] > CONTRAST
        )
        guesses.append(next(filter(None, pure), None))
    return guesses


def _sharpened(shades: np.ndarray, indices: np.ndarray, colours: Sequence[Colour]) -> np.ndarray:
    """Each pixel's place among `colours`. Grey between black and white is an edge, unless a grey area is near."""
    nearest, least = np.zeros(indices.shape, np.uint8), np.full(indices.shape, np.inf, np.float32)
    for number, colour in enumerate(colours):
        costs = np.linalg.norm(shades - colour, axis=1).astype(np.float32)[indices]
        if len(colours) > 2:
            area = ndimage.minimum_filter((_differences(shades, colour) <= NOISE / 2)[indices], 3)
            costs[~ndimage.maximum_filter(area, 2 * AREA - 1)] += np.linalg.norm(WHITE) / 2 + 1
        nearest[costs < least] = number
        least = np.minimum(least, costs)
    return nearest
