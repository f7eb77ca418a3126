"""A quick look into a file, to tell a mask from a scan and to compare grids. Nothing here fails on a damaged file."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.common.masks import value_counts
from scanbridge.io.formats import JPEG, NIFTI, SEGMENTS, is_picture, suffix_of
from scanbridge.io.hounsfield import is_hounsfield
from scanbridge.io.reading import DAMAGE, read_label, read_scan

UNREADABLE = (UserError, Image.DecompressionBombError, MemoryError, TypeError, *DAMAGE)
SAMPLED_PLANES = 24
FEW_VALUES, MANY_VALUES, MOST_VALUES = 3, 32, 256
# The share of a typical value's voxels whose neighbour has that value too. A scan enlarged twofold reaches 0.5.
FLAT, ROUGH = 0.6, 0.25
BLURRED_EDGE = 4  # voxels
SAMPLED = 3  # files that are opened of each kind


def spread(files: Sequence[Path], count: int = SAMPLED) -> list[Path]:
    """A few to open for all: spread evenly, and with the second file too, since two kinds may take turns."""
    places = {min(1, len(files) - 1)} | {(len(files) - 1) * step // (count - 1) for step in range(count)}
    return [files[place] for place in sorted(places)] if files else []


def holds_mask(path: Path) -> bool | None:
    """Whether a file holds a few whole values in patches, rather than a picture. None if it is blank or damaged."""
    if suffix_of(path) == SEGMENTS:
        return True
    with suppress(*UNREADABLE):
        status = path.stat()
        return _holds_mask(path, status.st_size, status.st_ctime_ns)
    return None


@functools.cache
def _holds_mask(path: Path, size: int, changed: int) -> bool | None:
    """`size` and `changed` are there to expire the memo."""
    if is_picture(path):
        return _is_mask_picture(path)
    if suffix_of(path) not in NIFTI:
        return is_mask(read_scan(path).voxels[0])
    # Plane by plane, since the first one of a scan usually settles it.
    voxels = nib.load(path, keep_file_open=True).dataobj  # type: ignore[attr-defined]
    if len(voxels.shape) < 3:
        return is_mask(np.atleast_3d(voxels))
    depth = voxels.shape[2]
    # A one-hot label has a volume for each structure, and its first may be blank.
    planes = ((voxels[:, :, z, *volume] for z in range(depth)) for volume in np.ndindex(voxels.shape[3:]))
    return next((seen for each in planes if (seen := _are_mask_planes(each, depth)) is not None), None)


def is_mask(volume: np.ndarray) -> bool | None:
    """As `holds_mask`, for voxels in memory."""
    return _are_mask_planes(volume.T, volume.shape[2])


def _is_mask_picture(path: Path) -> bool | None:
    with Image.open(path) as file:
        file.seek(getattr(file, "n_frames", 1) // 2)
        pixels = np.atleast_3d(np.asarray(file.convert("RGB") if file.mode in ("1", "RGBA", "CMYK") else file))
    brightest = pixels.max(axis=2)
    if suffix_of(path) in JPEG and brightest.max() > 192 and (brightest[brightest > 64] > 192).mean() > 0.9:
        # JPEG blurs a mask's edges into many values, but all lie near black or near full brightness.
        # So do those of an overexposed photograph, in one colour. A mask's colours are also pure, or all alike.
        drawn = pixels[brightest > 64]
        is_pure = ((drawn < 64) | (drawn > 192)).all(axis=1)
        is_usual = (np.abs(drawn - np.median(drawn, axis=0)) < 16).all(axis=1)
        return bool(np.mean((drawn.max(axis=1) >= 240) & (is_pure | is_usual)) > 0.6 and (brightest < 16).any())
    colours = pixels @ 256 ** np.arange(pixels.shape[2])
    return _are_mask_planes([colours], 1)


def _are_mask_planes(planes: Iterable[np.ndarray], count: int) -> bool | None:
    voxels: Counter[float] = Counter()
    like_neighbour: Counter[float] = Counter()
    flatness = None
    for plane in _busy(planes, step=count // SAMPLED_PLANES):
        for first, second in ((plane[1:], plane[:-1]), (plane[:, 1:], plane[:, :-1])):
            voxels.update(_counted(first))
            if len(voxels) > MOST_VALUES:
                return False
            like_neighbour.update(_counted(first[first == second]))
        flatness = np.median([like_neighbour[value] / total for value, total in voxels.items()])
        if len(voxels) > MANY_VALUES and flatness < ROUGH:
            return False
    if flatness is None:
        return None
    are_whole = all(value > -0.5 and abs(value - np.rint(value)) < 0.05 for value in voxels)
    return are_whole and bool(len(voxels) <= FEW_VALUES or flatness > FLAT)


def _busy(planes: Iterable[np.ndarray], step: int) -> Iterator[np.ndarray]:
    """The planes that are not blank, at least `step` apart."""
    due = 0
    for index, plane in enumerate(planes):
        if index >= due and plane.min() != plane.max():
            due = index + step
            yield plane


def _counted(values: np.ndarray) -> dict[float, int]:
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found[: MOST_VALUES + 1].tolist(), counts.tolist(), strict=False))


def is_time_series(path: Path) -> bool:
    """Whether a NIfTI file holds several volumes."""
    with suppress(*UNREADABLE):
        return suffix_of(path) in NIFTI and math.prod(nib.load(path).shape[3:]) > 1  # type: ignore[attr-defined]
    return False


def has_pages(picture: Path) -> bool:
    """Whether it is a TIFF that holds a volume."""
    with suppress(*UNREADABLE), Image.open(picture) as file:
        return file.format == "TIFF" and getattr(file, "n_frames", 1) > 1
    return False


def share_a_grid(first: Path, second: Path) -> bool:
    """Whether two files have the same voxels in the same place. A damaged file shares none."""
    with suppress(*UNREADABLE):
        (shape, affine), (other_shape, other_affine) = _grid(first), _grid(second)
        return shape == other_shape and np.allclose(affine, other_affine, atol=0.01)
    return False


def _grid(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    if suffix_of(path) in NIFTI:
        image = nib.load(path)
        return (*image.shape, 1)[:3], image.affine  # type: ignore[attr-defined]
    scan = read_scan(path)
    return scan.shape, scan.affine


def drawn_values(mask: Path) -> list[int] | None:
    """A mask's values apart from 0, or None if it cannot be read."""
    with suppress(*UNREADABLE):
        return list(value_counts(read_label(mask).voxels))
    return None


def holds_soft_mask(path: Path) -> bool:
    """Whether a file is mostly blank, and flat inside its shapes, as a mask is after interpolation or smoothing."""
    from scipy import ndimage  # few folders need it

    with suppress(*UNREADABLE):
        voxels = read_scan(path).voxels[0].squeeze().astype(np.float32)
        drawn = np.abs(voxels) > 0.02 * voxels.max()
        if not 0 < drawn.mean() < 0.5:
            return False
        inside = ndimage.binary_erosion(drawn, iterations=BLURRED_EDGE)[1:]
        steps = np.abs(np.diff(voxels, axis=0))[inside]
        return not steps.size or bool(np.mean(steps < 0.001 * voxels.max()) > FLAT)
    return False


def holds_ct(path: Path) -> bool:
    with suppress(*UNREADABLE):
        scan = read_scan(path)
        return is_hounsfield(scan.voxels[0], scan.modality)
    return False
