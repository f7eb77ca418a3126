"""Measuring B-scans: their brightness range, their regions and their vendor's look."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from retouch_mdt.artefacts import artefacts
from scanbridge.planning.appearance import SOFT_TISSUE_WINDOW

ARTEFACT, ABOVE, TISSUE, BELOW = range(4)
BRIGHTNESS, SPECKLE = (0, 1, 2, 7), (3, 4, 5, 6)  # the two kinds of feature in `vendor_look`


def brightness_range(low: float, high: float, stored_as: np.dtype) -> tuple[float, float]:
    """Black and white of a scan with these extremes. Whole numbers fill their bits: 8, or 12 in a 16-bit file, say."""
    if stored_as.kind == "f":
        return min(0.0, low), max(1.0, high)
    bits = max(8, int(high).bit_length())
    return min(0.0, low), float(min(2**bits - 1, np.iinfo(stored_as).max))


def scaled_to_unit(
    voxels: np.ndarray, stored_as: np.dtype, is_2d: bool, hounsfield: bool = False
) -> tuple[np.ndarray, float, float]:
    """A scan from 0 to 1, with the black and white that those stand for: OCT's bits, CT's soft tissue, or MR's own."""
    black, white = float(voxels.min()), float(voxels.max())
    if is_2d:
        black, white = brightness_range(black, white, stored_as)
    elif hounsfield:
        black, white = SOFT_TISSUE_WINDOW
    elif (top := float(np.percentile(voxels, 99.5))) > black:
        white = top
    scaled = np.subtract(voxels, np.float32(black), order="C")
    scaled /= np.float32(white - black)
    return scaled.clip(0, 1, out=scaled), black, white


def body_regions(image: np.ndarray) -> np.ndarray:
    """A CT or MR slice has only tissue, and the air around it."""
    return np.where(ndimage.uniform_filter(image, 5) > 0.05, TISSUE, ABOVE).astype(np.uint8)


def regions(bscan: np.ndarray) -> np.ndarray:
    """Each pixel as bright `TISSUE`, or as the dark `ABOVE` or `BELOW` the middle of its column's tissue."""
    smooth = ndimage.uniform_filter(bscan, (max(3, len(bscan) // 36), max(3, len(bscan) // 15)))
    dark, bright = np.percentile(smooth[::2, ::2], [30, 98])
    tissue = smooth > dark + 0.25 * (bright - dark)
    below = np.cumsum(tissue, axis=0) > tissue.sum(axis=0) / 2
    return np.where(tissue, TISSUE, np.where(below, BELOW, ABOVE)).astype(np.uint8)


def vendor_look(volume: np.ndarray) -> np.ndarray:
    """The middle B-scan's brightness quantiles and speckle, as logarithms so that they weigh alike."""
    bscan = volume[len(volume) // 2]
    valid = ~artefacts(bscan)
    if not valid.any():
        valid = ~valid
    tissue = valid & (regions(bscan) == TISSUE)
    background = valid & ~tissue

    def mean(values: np.ndarray, part: np.ndarray) -> float:
        return float(values[part].mean()) if part.any() else 0.0

    fine, coarse = (np.abs(bscan - ndimage.uniform_filter(bscan, size)) for size in (3, 9))
    grain, dark = mean(fine, tissue) + 0.002, mean(bscan, background)
    # These ratios hold when an export is darker than its vendor's others.
    ratios = [
        grain / (mean(coarse, tissue) + 0.002),
        grain / (abs(mean(bscan, tissue) - dark) + 0.002),
        (np.sqrt(mean((bscan - dark) ** 2, background)) + 0.002) / (dark + 0.002),
    ]
    return np.log([*np.percentile(bscan[valid], (10, 50, 90)) + 0.02, grain, mean(fine, background) + 0.002, *ratios])
