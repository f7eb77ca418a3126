"""The synthetic macula in three vendors' looks, written as raw RETOUCH."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from scanbridge.data.layouts import RETOUCH_IMAGE, RETOUCH_LABEL
from scanbridge.phantoms import mark_as_phantom
from scanbridge.phantoms.retina import SIZE, macula


@dataclass(frozen=True)
class Look:
    """How a vendor images. The sizes are about a third of RETOUCH's, and differ between vendors as they do there.

    Attributes:
        frames: how many are averaged. One leaves full speckle.
        noise: the detector's, against the brightest layer's 1.
        blur: in pixels, down and along a B-scan.
        gamma, black: the display curve's exponent, and the brightness of nothing.
    """

    first_case: int
    shape: tuple[int, int, int]
    dtype: type[np.unsignedinteger]
    frames: float
    noise: float
    blur: tuple[float, float]
    gamma: float
    black: float


LOOKS = {
    "Cirrus": Look(1, (16, 192, 160), np.uint8, frames=1.5, noise=0.16, blur=(0.7, 0.3), gamma=0.55, black=0.05),
    "Spectralis": Look(25, (12, 128, 160), np.uint16, frames=40, noise=0.01, blur=(0.5, 0.5), gamma=1.1, black=0.0),
    "Topcon": Look(49, (16, 160, 160), np.uint8, frames=2.5, noise=0.1, blur=(0.5, 0.9), gamma=0.4, black=0.15),
}


def retina_scan(look: Look, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One eye's image and label, indexed B-scan, depth, width."""
    reflectance, fluid = macula(look.shape, random)
    signal = reflectance * random.uniform(0.85, 1.1) + look.noise * random.uniform(0.85, 1.15)
    speckled = signal * random.gamma(look.frames, 1 / look.frames, look.shape)
    shown = look.black + 0.75 * (1 - look.black) * ndimage.gaussian_filter(speckled, (0, *look.blur)) ** look.gamma
    return (np.clip(shown, 0, 1) * np.iinfo(look.dtype).max).round().astype(look.dtype), fluid


def write_retina_dataset(folder: Path, cases: int = 20, seed: int = 0, coarseness: int = 1) -> Path:
    """Write `RETOUCH-TrainingSet-<Vendor>/TRAINnnn/{oct,reference}.mhd`, with other eyes for each vendor."""
    for vendor, fine in LOOKS.items():
        slices, rows, columns = (size // coarseness for size in fine.shape)
        look = replace(fine, shape=(slices, rows, columns))
        part = folder / f"RETOUCH-TrainingSet-{vendor}"
        for number in range(look.first_case, look.first_case + cases):
            case = part / f"TRAIN{number:03d}"
            case.mkdir(parents=True)
            pair = retina_scan(look, np.random.default_rng([seed, number]))
            for name, voxels in zip((RETOUCH_IMAGE, RETOUCH_LABEL), pair, strict=True):
                image = sitk.GetImageFromArray(voxels)
                image.SetSpacing(np.divide(SIZE, look.shape)[::-1].tolist())
                sitk.WriteImage(image, str(case / name))
        mark_as_phantom(part)
    mark_as_phantom(folder)
    return folder
