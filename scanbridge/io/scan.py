"""A scan in memory, and what every format's reader must check."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from scanbridge.errors import UserError

IN_MEMORY = Path("the image")  # what errors call a scan that has no file
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MOST_VOXELS = 2**30  # 512 × 512 × 4096


@dataclass(frozen=True)
class Scan:
    """Voxels indexed (x, y, z), and their affine to RAS millimetres.

    Attributes:
        stored_as: the file's data type, where `voxels` has been converted from it.
        doubt: what may be wrong with it, and what to check.
        modality: what the file declares, as DICOM's code: `CT`, `MR`, `OPT` for OCT, and so on.
    """

    voxels: np.ndarray
    affine: np.ndarray
    stored_as: np.dtype | None = None
    is_picture: bool = False
    doubt: str | None = None
    modality: str | None = None

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)


def check_size(shape: Sequence[int], path: Path) -> None:
    """Call it on a header's sizes, before any memory is set aside for them."""
    if not 0 < math.prod(map(int, shape)) <= MOST_VOXELS:
        raise UserError(
            f"{path}: claims {' × '.join(map(str, shape))} voxels, and the limit is 1 to {MOST_VOXELS:,}. "
            "If that is its true size, crop it."
        )


def checked(scan: Scan, path: Path) -> Scan:
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(scan.affine[:3, :3]) < 3:
        raise UserError(f"{path}: its header gives no valid voxel size or directions. Export it again.")
    return scan


def require_one_volume(shape: Sequence[int], path: Path) -> None:
    if (volumes := math.prod(shape[3:])) > 1:
        raise UserError(f"{path}: holds {volumes} time points or channels. Save the one to segment as a 3D file.")


def as_volume(voxels: np.ndarray, path: Path) -> np.ndarray:
    if voxels.dtype.kind not in "biuf":
        raise UserError(f"{path}: holds colour or complex voxels. Save one grey volume.")
    require_one_volume(voxels.shape, path)
    return voxels.reshape((*voxels.shape, 1, 1)[:3])


def from_itk(image: sitk.Image, path: Path) -> Scan:
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise UserError(f"{path}: holds several values a voxel. Save one grey volume.")
    voxels = as_volume(sitk.GetArrayFromImage(image).T, path)
    size = image.GetDimension()
    axes = min(size, 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = image.GetOrigin()[:axes]
    return Scan(voxels, LPS_TO_RAS @ affine)
