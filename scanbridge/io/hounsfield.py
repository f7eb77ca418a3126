"""Whether a scan's values are Hounsfield units, and the offset by which a CT may have been stored."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.common.wording import plain
from scanbridge.io.scan import Scan

AIR = -1000  # HU, by definition
FLOOR = -1024  # HU. Most scanners store nothing lower.
AIR_TOLERANCE = 10  # HU. The offsets 1000 and 1024 must stay apart.
# Fat, the brightest tissue that every CT has below zero, is near -100 HU. Magnitude and z-scored images stay above.
HOUNSFIELD_BELOW = -50.0
FAT_BEGINS_BELOW = -112  # HU, where its peak rises to half its height
# What exports add to avoid negative numbers. The last is a rescale intercept that was applied twice.
OFFSETS = (1024, 1000, 2000, 2048, 3024, 32768, -1024)
UNDECLARED = (None, "", "OT", "SC")  # DICOM's "other" and "secondary capture" say nothing
REMEDY = "give the scanner's own DICOM series, or undo the scaling or offset so that air is -1000 and water 0"


class UnitsError(UserError):
    """A scan is not in the Hounsfield units that its domain needs."""


def sample(voxels: np.ndarray) -> np.ndarray:
    """At most about 64 voxels along each axis, which is plenty for quantiles."""
    return voxels[tuple(slice(None, None, max(1, size // 64)) for size in voxels.shape)]


def may_be_ct(modality: str | None) -> bool:
    return modality == "CT" or modality in UNDECLARED


def is_hounsfield(voxels: np.ndarray, modality: str | None = None) -> bool:
    """What the file declares counts first. Even a declared CT may have been rescaled, so its values must fit too."""
    if not may_be_ct(modality):
        return False
    values = sample(voxels)
    low, high = voxels.min(), voxels.max()
    if (low >= 0 and 250 <= high <= 255) or (low == -128 and 120 <= high <= 127):  # it fills a byte
        return False
    inside = values[values > values.min()]  # the lowest value may be padding
    if inside.size and np.percentile(inside, 1) < HOUNSFIELD_BELOW:
        return not _is_shifted(inside)
    return modality == "CT" and _fits_without_fat(values)


def has_ct_tissues(voxels: np.ndarray) -> bool:
    """Whether a body's tissues lie where Hounsfield units put them, with a peak of fat or of brain."""
    values = sample(voxels)
    inside = values[values > values.min()]  # the lowest value may be padding, or air that a window has raised
    return bool(inside.size) and _Histogram(inside, 0).has_ct_tissues(needs_fat=False)


def _is_shifted(values: np.ndarray) -> bool:
    """Centring a CT on its mean leaves it negative, but moves its soft tissue up towards the values of bone."""
    if np.sum((values > -150) & (values < 300)) < 0.1 * np.sum(values > -150):
        return True
    air = round(float(np.percentile(values, 5)))
    return air > -750 and _Histogram(values, air - AIR).has_ct_tissues(needs_fat=True)


def _fits_without_fat(values: np.ndarray) -> bool:
    """Whether it could be a CT that was windowed above fat, or cropped to an organ."""
    floor = values.min()
    if floor <= -10 and np.mean(values == floor) >= 0.01:
        values = values[values > floor]
    if not values.size:
        return False
    low, middle, high = np.percentile(values, [10, 50, 90])
    is_mostly_dark = high - middle > 2.5 * (middle - low) and low < high / 5
    has_dark_background = is_mostly_dark or np.mean(np.abs(values) <= 5) > 0.1
    return bool(15 <= middle <= 200 and high - low <= 250 and not has_dark_background)


def require_hounsfield(voxels: np.ndarray, modality: str | None, path: object, domain: str) -> None:
    """Refuse a scan to which the window of `domain` would do harm. Naming that domain declares it to be CT."""
    needs = f"the domain {domain!r} takes CT in Hounsfield units"
    if not may_be_ct(modality):
        raise UnitsError(f"{path}: is {modality} by its header, and {needs}. Give a CT, or choose another domain.")
    if not is_hounsfield(voxels, "CT"):
        raise UnitsError(f"{path}: {needs}, and {value_range(voxels)} are not. If it is a CT, {REMEDY}.")


def value_range(voxels: np.ndarray) -> str:
    return f"its values ({plain(voxels.min(), 5)} to {plain(voxels.max(), 5)})"


def in_hounsfield_units(scan: Scan) -> Scan:
    """A CT that was stored with an offset, without it. Any other scan comes back as it is."""
    offset = 0 if scan.is_picture else stored_offset(scan.volume, scan.modality)
    if not offset:
        return scan
    return replace(scan, voxels=scan.voxels - np.float32(offset), stored_as=np.dtype(np.float32))


def stored_offset(voxels: np.ndarray, modality: str | None = None) -> int:
    """What was added to a CT's Hounsfield units, where its air and its tissues leave no doubt. Otherwise 0."""
    if not may_be_ct(modality):
        return 0
    values = _without_frame(sample(voxels)).ravel()
    fitting = {}
    for offset in OFFSETS:
        if values.min() < offset - 900 and values.max() > offset:
            fitting[offset] = _Histogram(values, offset)
    fitting = {offset: units for offset, units in fitting.items() if units.has_ct_tissues(needs_fat=offset < 0)}
    # Air that was clipped, or painted over, lies at -1000 or at -1024, so a peak of its own is the better evidence.
    found = [offset for offset, units in fitting.items() if units.has_air_peak()]
    found = found or [offset for offset, units in fitting.items() if offset != 1024 and units.has_flat_air()]
    if found[:1] == [1000]:  # air is then at 0, as is the padding that an MR's frame leaves behind
        return 0 if fitting[1000].may_be_24_too_high() or fitting[1000].share(FLOOR, AIR + 50) < 0.1 else 1000
    return found[0] if found else 0


def _without_frame(values: np.ndarray) -> np.ndarray:
    """Black padding around a phase-sensitive MR, whose background is mid-grey, would pass for air."""
    lit = values > values.min()
    # A line that is one colour, apart from a caption or a grey scale, belongs to the frame.
    kept = [lit.mean(axis=tuple(set(range(lit.ndim)) - {axis})) > 0.05 for axis in range(lit.ndim)]
    return values[np.ix_(*kept)] if all(map(np.any, kept)) else values


class _Histogram:
    """The share of a scan's voxels at each Hounsfield unit, supposing that it was stored with `offset`."""

    LOWEST, HIGHEST = -1100, 3100

    def __init__(self, values: np.ndarray, offset: int) -> None:
        edges = (offset + self.LOWEST - 0.5, offset + self.HIGHEST - 0.5)
        self.shares = np.histogram(values, self.HIGHEST - self.LOWEST, edges)[0] / values.size
        self.smooth = ndimage.gaussian_filter1d(self.shares, 6)

    def _span(self, low: int, high: int) -> slice:
        return slice(low - self.LOWEST, high + 1 - self.LOWEST)

    def share(self, low: int, high: int) -> float:
        return float(self.shares[self._span(low, high)].sum())

    def has_ct_tissues(self, needs_fat: bool) -> bool:
        """Most of the body in a narrow band, far above air. An MR's tissues fade into its background."""
        soft = self.share(-150, 300)
        if soft < max(0.01, 0.6 * self.share(-550, self.HIGHEST)) or self.share(-550, -200) > 0.15 * soft:
            return False
        if self.share(0, 200) < 0.15 * soft or self.share(-260, -160) > 0.05 * soft:  # nothing borders on fat
            return False
        fat, valley = self.smooth[self._span(-140, -70)].max(), self.smooth[self._span(-65, 0)].min()
        has_fat_peak = valley < 0.85 * fat and self.smooth[self._span(-175, -160)].mean() < 0.25 * fat
        # A head has little fat, but a very even brain within a skull.
        is_head = self.share(0, 70) > 0.5 * soft and self.share(500, self.HIGHEST) > 0.05 * soft
        return bool(has_fat_peak or (is_head and not needs_fat))

    def has_air_peak(self) -> bool:
        air = ndimage.gaussian_filter1d(self.shares[self._span(FLOOR + 2, AIR + 60)], 4)
        peak = FLOOR + 2 + int(air.argmax())
        stands_out = air[0] < 0.7 * air.max() and self.share(peak - 15, peak + 15) >= 0.01
        return bool(stands_out and abs(peak - AIR) <= AIR_TOLERANCE)

    def has_flat_air(self) -> bool:
        return self.share(FLOOR, FLOOR) >= 0.01

    def may_be_24_too_high(self) -> bool:
        """Air at 0 may also be the scanner's floor plus 1024. Air would then reach higher, or fat seem too bright."""
        fat = self.smooth[self._span(-200, -60)]
        fat_begins = -200 + int(np.argmax(fat >= fat.max() / 2))
        return fat_begins > FAT_BEGINS_BELOW or self.share(AIR + 12, AIR + 50) > 0.3 * self.share(FLOOR, AIR + 11)
