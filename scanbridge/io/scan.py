"""A scan in memory, and what every format's reader must check."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from scanbridge.common.errors import UserError

IN_MEMORY = Path("the image")  # what errors call a scan that has no file
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MOST_VOXELS = 2**30  # 512 × 512 × 4096
BEST_COMPRESSION = 1032  # of gzip and zlib
OCT = "OPT"  # DICOM's code for ophthalmic tomography
OCT_FINER_THAN = 0.02  # millimetres. No CT or MR of a patient comes near.
GREY, COLOURS = "grey", ("red", "green", "blue")  # names of channels
MODALITIES = {code: code for code in ("CT", "MR", "PT", "NM", "US", OCT)}
MODALITIES |= {"MRI": "MR", "DWMRI": "MR", "PET": "PT", "OCT": OCT}
MODALITY_FIELD = re.compile(r"(.*[._])?modality|.*0008[|_,]?0060", re.IGNORECASE)  # as converters name it


class Content(NamedTuple):
    """What a reader is told about a file.

    Attributes:
        channels: how many its folder's `dataset.json` names. Only then is a plain fourth axis more than time points.
    """

    is_label: bool = False
    channels: int = 1


class SourceSlice(NamedTuple):
    """One of the DICOM images that a scan was made from.

    Attributes:
        number: its InstanceNumber, or within a file of several frames its place, counted from 1.
        origin: its first pixel, in RAS millimetres.
    """

    file: Path
    uid: str
    number: int
    shape: tuple[int, ...]
    origin: np.ndarray


@dataclass(frozen=True)
class Scan:
    """Voxels indexed (channel, x, y, z), and their affine to RAS millimetres.

    Attributes:
        stored_as: the file's data type, where `voxels` has been converted from it.
        warning: what may be wrong with it, and what to check.
        modality: what the file declares, as DICOM's code: `CT`, `MR`, `OPT` for OCT, and so on.
        has_size: false where the file gives no voxel size, so that `affine` has a 1 in its place.
        other_affines: where other programs may put it, as ITK does when it prefers a qform to our sform.
        channels: their names, where anything gives them. A colour picture without any colour has `GREY` alone.
        slices: those of a DICOM series, in the order of z. Labels are drawn on these, which need not be the grid's.
        layers: of a label that was stored with a mask for each structure, how many. Its values count those masks.
    """

    voxels: np.ndarray
    affine: np.ndarray
    stored_as: np.dtype | None = None
    is_picture: bool = False
    warning: str | None = None
    modality: str | None = None
    has_size: bool = True
    other_affines: tuple[np.ndarray, ...] = ()
    channels: tuple[str, ...] = ()
    slices: tuple[SourceSlice, ...] = ()
    layers: int = 0

    def __post_init__(self) -> None:
        if self.voxels.ndim != 4:
            raise ValueError(f"A scan's voxels are (channel, x, y, z), not {self.voxels.shape}. See Scan.of_volume.")

    @classmethod
    def of_volume(cls, volume: np.ndarray, affine: np.ndarray, **facts: Any) -> Scan:
        """A scan of one channel."""
        return cls(volume[None], affine, **facts)

    @property
    def volume(self) -> np.ndarray:
        """The only channel, as of a mask."""
        (volume,) = self.voxels
        return np.asarray(volume)

    @property
    def shape(self) -> tuple[int, ...]:
        """Along x, y and z."""
        return tuple(self.voxels.shape[1:])

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def is_oct(self) -> bool:
        return self.modality == OCT or bool(self.spacing.min() < OCT_FINER_THAN)


def with_warning(scan: Scan, warning: str | None) -> Scan:
    if not warning:
        return scan
    return replace(scan, warning=f"{scan.warning} Also: {warning}" if scan.warning else warning)


def unsized(scan: Scan, axes: Iterable[int]) -> Scan:
    """Note the axes along which the file gives no voxel size. Segmenting needs no thickness of a single slice."""
    axes = list(axes)
    if any(scan.shape[axis] > 1 for axis in axes):
        along = ", ".join("xyz"[axis] for axis in axes)
        warning = f"gives no voxel size along {along}, so no length or volume is known. Save it with its voxel size."
        return with_warning(replace(scan, has_size=False), warning)
    return with_warning(scan, "gives no slice thickness, so volumes are those of a 1 mm slice." if axes else None)


def unoriented(scan: Scan) -> Scan:
    """Note that the file gives no orientation. OCT is sliced by its voxel size, and an unsized scan has its warning."""
    if scan.is_oct or not scan.has_size:
        return scan
    codes = "".join(map(str, nib.aff2axcodes(scan.affine)))
    return with_warning(scan, f"gives no orientation, so it is taken to be {codes}. Check left and right.")


def modality_code(name: str) -> str | None:
    """DICOM's code for a modality as other headers spell it, such as `MET_MOD_CT` or `mri`."""
    return MODALITIES.get(name.strip().upper().removeprefix("MET_MOD_"))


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


def require_no_time_points(shape: Sequence[int], path: Path, channels: int = 1) -> None:
    """The fourth axis is time, unless it is as long as the declared `channels`. A fifth holds a voxel's values."""
    if len(shape) > 3 and shape[3] > 1 and (shape[3] != channels or math.prod(shape[4:]) > 1):
        raise time_points(shape[3], path)


class TimePointsError(UserError):
    """A file has a fourth axis of `count` volumes, which nothing declares."""

    count = 0


def time_points(count: int, path: Path) -> TimePointsError:
    error = TimePointsError(
        f"{path}: holds {count} time points. Save the one to segment as a 3D file. "
        'If they are channels, name them as "channel_names" in its folder\'s dataset.json.'
    )
    error.count = count
    return error


def channels_first(voxels: np.ndarray, path: Path, channels: int = 1) -> np.ndarray:
    """From NIfTI's axes x, y, z, time and values, of which the last ones may be absent, to those of a `Scan`."""
    if voxels.dtype.kind not in "biuf":
        raise UserError(f"{path}: holds colour or complex voxels. Save one grey volume.")
    require_no_time_points(voxels.shape, path, channels)
    return np.moveaxis(voxels.reshape((*(*voxels.shape, 1, 1)[:3], -1)), -1, 0)


def from_itk(image: sitk.Image, path: Path, channels: int = 1) -> Scan:
    values = image.GetNumberOfComponentsPerPixel()
    # A list of one channel has an axis more than its size says.
    stored = np.moveaxis(sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], values).T, 0, -1)
    voxels = channels_first(stored.reshape(*(*image.GetSize(), 1, 1)[:4], -1), path, channels)
    size = image.GetDimension()
    axes = min(size, 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = image.GetOrigin()[:axes]
    declared = (
        modality_code(image.GetMetaData(key)) for key in image.GetMetaDataKeys() if MODALITY_FIELD.fullmatch(key)
    )
    names = COLOURS if (size, values) == (2, 3) else ()
    return Scan(voxels, LPS_TO_RAS @ affine, modality=next(filter(None, declared), None), channels=names)
