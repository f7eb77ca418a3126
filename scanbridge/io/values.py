"""Stored numbers that are no intensities: marks for a missing value, and integers that wrapped around."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError

ABSURD = 1e15  # No scanner measures this. Programs mark missing values with 1e20, 1e30 or the largest float.
# The ends of the usual types, and a traditional mark. They count as missing only when far from all other values.
MARKS = (-(2.0**31), -32768, -32767, -9999, -65504, 32767, 65504, 65535, 2.0**31, 2.0**32)
FAR = 2  # times the span of the other values
BANDS = 16  # into which a type's range is divided, to see which values are neighbours
FEWEST_CROSSINGS = 20
SAMPLED_SLICES = 32


def without_missing(voxels: np.ndarray) -> np.ndarray:
    """Voxels that hold no measurement become the darkest, like air."""
    low, high = float(voxels.min()), float(voxels.max())
    if not -ABSURD < low <= high < ABSURD:  # NaN fails it too
        voxels = darkened(voxels, ~(np.abs(voxels) < np.float64(ABSURD)))
        low, high = float(voxels.min()), float(voxels.max())
    marks = [end for end in (low, high) if np.float32(end) in np.array(MARKS, np.float32)]
    if not marks or not (measured := ~np.isin(voxels, marks)).any():
        return voxels
    low, high = float(voxels[measured].min()), float(voxels[measured].max())
    far = [mark for mark in marks if mark < 0 <= low or max(low - mark, mark - high) > FAR * (high - low)]
    return darkened(voxels, np.isin(voxels, far)) if far and low < high else voxels


def darkened(voxels: np.ndarray, missing: np.ndarray) -> np.ndarray:
    darkest = voxels.dtype.type(0) if missing.all() else voxels[~missing].min()
    return np.where(missing, darkest, voxels)


def unwrapped(voxels: np.ndarray, path: Path) -> np.ndarray:
    """Undo a cast between signed and unsigned integers, and refuse an overflow that cannot be undone.

    Neighbours in a scan have similar values. Where it wrapped around, they lie at opposite ends of the type's range.
    """
    whole = _as_integers(voxels)
    if whole is None:
        return voxels
    limits = np.iinfo(whole.dtype)
    quarter = 2 ** (limits.bits - 2)
    if whole.min() > limits.min + quarter or whole.max() < limits.max - quarter:
        return voxels
    other = whole.view(f"{'u' if limits.min else 'i'}{whole.itemsize}")
    is_miscast = _looks_miscast(whole, other) and _jumps(whole) > 4 * _jumps(other)
    # Volumes made of pictures are unsigned, and what was drawn into those can look much like an overflow.
    if _is_wrapped(other if is_miscast else whole, strictly=limits.min == 0):
        raise UserError(
            f"{path}: its values overflowed {whole.dtype.name} and wrapped around, so the brightest voxels are dark. "
            "Convert the original scan again, as float32."
        )
    return other if is_miscast else voxels


def _as_integers(voxels: np.ndarray) -> np.ndarray | None:
    """In native byte order. Floats count if they were converted from a full int16."""
    if voxels.dtype.kind in "iu":
        return voxels.astype(voxels.dtype.newbyteorder("="), copy=False) if voxels.itemsize <= 4 else None
    if voxels.dtype.kind != "f" or not (-(2**15) <= voxels.min() < -(2**14) and voxels.max() < 2**15):
        return None
    whole = voxels.astype(np.int16)
    return whole if np.array_equal(whole, voxels) else None


def _looks_miscast(stored: np.ndarray, other: np.ndarray) -> bool:
    """Sharp edges also jump, such as those of padding or of a white border, so the values must fit the story too."""
    changed = other[stored != other]
    if changed.size > 1 and changed.min() == changed.max():
        return False
    if stored.dtype.kind == "i":  # the brightest part of an MR, where the lowest value is not that of the background
        lowest = np.iinfo(stored.dtype).min
        is_padded = np.count_nonzero(stored == lowest) > changed.size / 4
        top, bottom = np.count_nonzero(stored > lowest * -7 // 8), np.count_nonzero(stored < lowest * 7 // 8)
        return not is_padded and (changed.size < stored.size / 2 or bool(top > bottom / 4))
    # The negative values of a CT, which fill a small part of the range.
    return stored.itemsize > 1 and int(other.min()) >= -(2**13) and int(other.max()) < 2**15 - 2**13


def _jumps(voxels: np.ndarray) -> int:
    """How many neighbours within a slice are more than half of the type's range apart."""
    half, count = 2 ** (8 * voxels.itemsize - 1), 0
    for plane in voxels.T:
        values = np.where(plane == -half, np.nan, plane)  # the lowest signed value is padding
        count += sum(int((np.abs(np.diff(values, axis=axis)) > half).sum()) for axis in (0, 1))
    return count


def _is_wrapped(voxels: np.ndarray, strictly: bool) -> bool:
    """Whether the scan passes from the top of its range to the bottom as smoothly as between other values."""
    limits, sample = np.iinfo(voxels.dtype), voxels[..., :: max(1, voxels.shape[2] // SAMPLED_SLICES)]
    pairs = np.zeros((BANDS + 1) ** 2, np.int64)
    for plane in sample.T:
        bands = (plane.astype(np.int64) - limits.min) // (2**limits.bits // BANDS)
        # Clipped values are no evidence, and neither is JPEG's ringing where a white border meets black.
        white = ndimage.uniform_filter((plane == plane.max()).astype(np.float32), 9) > 0.03
        bands[(plane == limits.min) | white] = BANDS
        for first, second in ((bands[1:], bands[:-1]), (bands[:, 1:], bands[:, :-1])):
            pairs += np.bincount((first * (BANDS + 1) + second).ravel(), minlength=pairs.size)
    counts = pairs.reshape(BANDS + 1, -1)[:BANDS, :BANDS]
    counts = counts + counts.T

    def crosses(band: int, distance: int) -> bool:
        across, down, opposite = (counts[band, (band + step) % BANDS] for step in (distance, -distance, BANDS // 2))
        return bool(across >= max(FEWEST_CROSSINGS, down / 4, 2 * opposite))  # in noise, all values are neighbours

    return bool(counts.any(axis=0).all()) and crosses(BANDS - 1, 1) and (not strictly or crosses(BANDS - 2, 3))
