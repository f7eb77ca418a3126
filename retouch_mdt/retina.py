"""Whether a picture is an OCT B-scan: a band of layered tissue across a speckled, dark background."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from retouch_mdt.artefacts import artefacts
from scanbridge.common.errors import UserError
from scanbridge.planning.plan import DomainPlan

ROWS, COLUMNS = 96, 48  # of the thumbnail on which shapes are measured
MOST_FLAT = 0.28  # `Band.flat` stays below 0.2 in real B-scans
NO_OCT = ("CT", "MR", "PT", "NM", "CR", "DX", "MG", "XA")  # DICOM's codes


@dataclass(frozen=True)
class Band:
    """The bright part of a picture.

    Attributes:
        reach: the share of the columns that it crosses.
        thickness: its standard deviation in depth, as a share of the picture's height.
        area: its share of the picture.
        likeness: how much of the picture one depth profile explains, once the columns are aligned.
        level: how much of the change in brightness runs downwards, rather than sideways.
        flat: the share of the background's pixels that equal their neighbour, as speckle seldom does.
        grain: the mean step between its own pixels, against its contrast.
    """

    reach: float
    thickness: float
    area: float
    likeness: float
    level: float
    flat: float
    grain: float

    @property
    def is_speckled(self) -> bool:
        """Whether speckle lies over a picture of something. In pure noise it is all that there is."""
        return self.flat < MOST_FLAT and self.grain < 1.5

    @property
    def is_retinal(self) -> bool:
        """The limits leave room around real and phantom B-scans, whole and cropped, tilted and diseased."""
        if self.reach < 0.8 or self.thickness > 0.16 or self.area > 0.56:
            return False
        if self.is_speckled:
            # A body ends before the picture's edges. A retina crosses them, unless a shadow hides part of it.
            crosses = self.reach >= 0.93 or self.thickness <= 0.09 or self.likeness >= 0.7
            return crosses and self.likeness >= 0.35 and self.level >= 0.3
        # Without speckle, as after denoising, the shape must be beyond doubt. Text is too sharp, a drawing too smooth.
        is_layered = self.likeness >= 0.72 and self.level >= 0.8 and (self.area <= 0.33 or self.level >= 0.88)
        return is_layered and self.reach >= 0.95 and 0.005 < self.grain < 0.5


def measure_band(bscan: np.ndarray) -> Band | None:
    """None for a picture that is blank, apart from saturated borders."""
    border = artefacts(bscan)
    if border.mean() > 0.9 or min(bscan.shape) < 2:
        return None
    unframed = np.where(border, np.percentile(bscan[~border], 20), bscan).astype(np.float32)
    small = np.asarray(Image.fromarray(unframed).resize((COLUMNS, ROWS), Image.Resampling.BOX))
    small = ndimage.gaussian_filter(small, (1.5, 0.7))
    dark, bright = np.percentile(small, [15, 99])
    if bright - dark < 0.01:
        return None
    tissue = ((small - dark) / (bright - dark)).clip(0)

    rows, weights = np.arange(ROWS)[:, None], (tissue - 0.2).clip(0) ** 2 + 1e-9
    middle = np.average(np.broadcast_to(rows, tissue.shape), 0, weights)
    depths = rows - ROWS / 2 + ndimage.median_filter(middle, 5, mode="nearest")
    aligned = ndimage.map_coordinates(tissue, np.broadcast_arrays(depths, np.arange(COLUMNS)), order=1)
    down, along = (np.sum(change**2) for change in np.gradient(tissue, 1 / ROWS, 1 / COLUMNS))

    lit = np.asarray(Image.fromarray(tissue > 0.15).resize(bscan.shape[::-1], Image.Resampling.NEAREST))[:, 1:]
    steps = np.abs(np.diff(unframed, axis=1))
    background = steps[~lit & ~border[:, 1:]]
    return Band(
        reach=float(np.mean(tissue.max(axis=0) > 0.3)),
        thickness=float(np.median(np.sqrt(np.average((rows - middle) ** 2, 0, weights))) / ROWS),
        area=float(np.mean(tissue > 0.3)),
        likeness=float(aligned.mean(axis=1).var() / (aligned.var() + 1e-9)),
        level=float(down / (down + along)),
        flat=float(np.mean(background < 1e-4)) if background.size else 1.0,
        grain=float(np.sum(steps * lit) / max(1, lit.sum()) / (bright - dark)),
    )


def require_oct(volume: np.ndarray, modality: str | None, path: object, named: bool = False) -> None:
    """Refuse what is no OCT. Where its domain is `named`, speckle suffices, since OCT may show other tissue."""
    if modality in NO_OCT:
        raise UserError(f"{path}: is {modality} by its header, and the model translates OCT. Give it OCT B-scans.")
    # Most of three B-scans count, since one may have been lost to a blink.
    bands = [measure_band(volume[index]) for index in {len(volume) * quarter // 4 for quarter in (1, 2, 3)}]
    retinal = 2 * sum(band.is_retinal for band in bands if band) >= len(bands)
    speckled = any(band.is_speckled for band in bands if band)
    if not (modality == "OPT" or retinal or (named and speckled)):
        other_tissue = " If it is OCT of other tissue, name its domain." * speckled
        raise UserError(
            f"{path}: does not look like OCT, in which layered tissue crosses a speckled background from left to "
            f"right. Give the model upright OCT B-scans, and move other pictures out of the folder.{other_tissue}"
        )


def are_oct(domains: Sequence[DomainPlan]) -> bool:
    """Whether a translator of pictures learned on OCT, rather than on photographs or slices.

    Pictures do not say, but their looks do: all are mostly dark, and one at least has speckle even where it is darkest.
    """
    looks = np.exp([domain.appearance.mean for domain in domains])
    darkest, middle, brightest, _, background_grain = looks.T[:5]
    is_speckled = (darkest > 0.027) & (background_grain > 0.015)
    return bool(np.all(brightest - middle > 1.3 * (middle - darkest)) and is_speckled.any())
