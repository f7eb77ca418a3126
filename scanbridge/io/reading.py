"""One reader for every format: voxels indexed (x, y, z), and their affine to RAS millimetres."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageOps

from scanbridge.errors import UserError
from scanbridge.io.formats import NIFTI, SUFFIXES, is_picture, suffix_of

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
MOST_LABEL_VALUE = 65535
# What nibabel and SimpleITK raise for a damaged file.
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
)


@dataclass(frozen=True)
class Scan:
    """`stored_as` is the file's data type, where `voxels` has been converted from it."""

    voxels: np.ndarray
    affine: np.ndarray
    stored_as: np.dtype | None = None

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)


def read_scan(path: Path, is_label: bool = False) -> Scan:
    """Read a scan file or a DICOM series folder. A picture is one slice, with a spacing of 1."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir() and not suffix_of(path):
        raise UserError(f"{path}: not a scan. Give a DICOM series folder or one of {', '.join(SUFFIXES)}.")
    try:
        if path.is_dir():
            scan = _read_dicom(path)
        elif is_picture(path):
            scan = _read_picture(path, is_label)
        elif suffix_of(path) in NIFTI:
            scan = _read_nifti(path)
        else:
            scan = _from_itk(sitk.ReadImage(str(path)), path)
    except DAMAGE as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise UserError(f"{path}: damaged or cut short ({cause}). Copy or export it again.") from error
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(scan.affine[:3, :3]) < 3:
        raise UserError(f"{path}: its header gives no valid voxel size or directions. Export it again.")
    return scan


def read_image(path: Path) -> Scan:
    """Read intensities as float32. Voxels without a value become the darkest, like air."""
    scan = read_scan(path)
    voxels = scan.voxels.astype(np.float32, copy=False)
    if scan.voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        voxels = np.where(finite, voxels, voxels[finite].min() if finite.any() else np.float32(0))
    if voxels.min() == voxels.max():
        raise UserError(f"{path}: every voxel has the same value. Export the scan again, or remove it.")
    return Scan(voxels, scan.affine, scan.voxels.dtype)


def read_label(path: Path, image: Scan | None = None) -> Scan:
    """Read whole label values. With `image`, they come back on its grid, which must be the same in space."""
    scan = read_scan(path, is_label=True)
    voxels = scan.voxels
    if voxels.dtype.kind == "f":
        voxels = np.rint(voxels)
        if not np.allclose(voxels, scan.voxels, atol=0.01, rtol=0):
            raise UserError(f"{path}: holds fractions, so it is no label map. Resample labels by nearest neighbour.")
    if not 0 <= voxels.min() <= voxels.max() <= MOST_LABEL_VALUE:
        raise UserError(f"{path}: has values outside 0 to {MOST_LABEL_VALUE}, so it is no label map. Check the file.")
    label = Scan(voxels.astype(np.int32), scan.affine)
    return label if image is None else _on_grid_of(image, label, path)


def _on_grid_of(image: Scan, label: Scan, path: Path) -> Scan:
    """Labelling tools may store the same grid in another axis order."""
    turn = nib.orientations.ornt_transform(nib.io_orientation(label.affine), nib.io_orientation(image.affine))
    voxels = nib.orientations.apply_orientation(label.voxels, turn)
    affine = label.affine @ nib.orientations.inv_ornt_aff(turn, label.voxels.shape)
    if voxels.shape != image.voxels.shape:
        raise UserError(
            f"{path}: has {voxels.shape} voxels, and its partner {image.voxels.shape}. Save both on the same grid."
        )
    corners = np.vstack([np.zeros(3), np.diag(voxels.shape)])
    drift = np.abs(nib.affines.apply_affine(np.linalg.inv(image.affine) @ affine, corners) - corners).max()
    if drift > 0.5:
        raise UserError(f"{path}: lies up to {drift:.1f} voxels away from its partner. Save both on the same grid.")
    return Scan(voxels, image.affine)


def _as_volume(voxels: np.ndarray, path: Path) -> np.ndarray:
    if voxels.dtype.kind not in "biuf":
        raise UserError(f"{path}: holds colour or complex voxels. Save one grey volume.")
    volumes = int(np.prod(voxels.shape[3:]))
    if volumes > 1:
        raise UserError(f"{path}: holds {volumes} time points or channels. Save the one to segment as a 3D file.")
    return voxels.reshape((*voxels.shape, 1, 1)[:3])


def _read_nifti(path: Path) -> Scan:
    image = nib.load(path, mmap=False)
    if not isinstance(image, nib.Nifti1Image):
        raise UserError(f"{path}: not a NIfTI volume. Export it as one.")
    affine = np.array(image.affine, dtype=float)
    pixdim = np.abs(image.header["pixdim"][1:4])
    if np.allclose(nib.affines.voxel_sizes(affine), 1) and pixdim.all():
        # Some exporters leave a unit sform and keep the true voxel size in pixdim alone.
        affine[:3, :3] *= pixdim
    affine[:3] *= MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    return Scan(_as_volume(np.asarray(image.dataobj), path), affine)


def _read_picture(path: Path, is_label: bool) -> Scan:
    with Image.open(path) as file:
        if getattr(file, "n_frames", 1) > 1:
            raise UserError(f"{path}: holds several pictures. Save them one a file, or as a NIfTI volume.")
        picture = ImageOps.exif_transpose(file)  # as viewers show it
    # A label's palette indices are its values, while an image's stand for colours.
    if len(picture.getbands()) > 1 or picture.mode == "1" or (picture.mode == "P" and not is_label):
        colours = np.asarray(picture.convert("RGB"))
        if is_label and (colours != colours[..., :1]).any():
            raise UserError(
                f"{path}: is in colour, so its label values are unknown. Save it as grey or with a palette."
            )
        picture = picture.convert("L")
    return Scan(np.array(picture).T[..., None], np.eye(4))


def _from_itk(image: sitk.Image, path: Path) -> Scan:
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise UserError(f"{path}: holds several values a voxel. Save one grey volume.")
    voxels = _as_volume(sitk.GetArrayFromImage(image).T, path)
    size = image.GetDimension()
    axes = min(size, 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = image.GetOrigin()[:axes]
    return Scan(voxels, LPS_TO_RAS @ affine)


def _read_dicom(folder: Path) -> Scan:
    reader = sitk.ImageSeriesReader()
    series = reader.GetGDCMSeriesIDs(str(folder))
    if len(series) != 1:
        raise UserError(f"{folder}: holds {len(series)} DICOM series. Put each series in a folder of its own.")
    files = reader.GetGDCMSeriesFileNames(str(folder), series[0])
    if len(files) == 1:
        return _from_itk(sitk.ReadImage(files[0]), folder)

    positions = np.array([_slice_position(file) for file in files])
    steps = np.diff(positions, axis=0)
    step = steps.mean(axis=0)
    if np.linalg.norm(steps - step, axis=1).max() >= 0.1 * np.linalg.norm(step):
        raise UserError(
            f"{folder}: its slices are unevenly spaced, missing or repeated. Convert it to an evenly spaced NIfTI."
        )
    reader.SetFileNames(files)
    scan = _from_itk(reader.Execute(), folder)
    # ITK stacks slices along their normal, which would misplace a tilted gantry's.
    scan.affine[:3, 2] = LPS_TO_RAS[:3, :3] @ step
    return scan


def _slice_position(file: str) -> tuple[float, ...]:
    reader = sitk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return tuple(reader.GetOrigin())
