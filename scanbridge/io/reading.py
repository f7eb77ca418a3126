"""One reader for every format: voxels indexed (x, y, z), and their affine to RAS millimetres."""

from __future__ import annotations

import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from scanbridge.errors import UserError, reading
from scanbridge.io.dicom import read_dicom
from scanbridge.io.formats import NIFTI, SEGMENTS, SUFFIXES, is_dicom, is_picture, suffix_of
from scanbridge.io.hounsfield import in_hounsfield_units
from scanbridge.io.itk_files import read_itk
from scanbridge.io.itk_headers import as_declared
from scanbridge.io.label_grids import on_grid_of
from scanbridge.io.nifti import nifti_header, placements, read_nifti
from scanbridge.io.pictures import read_picture
from scanbridge.io.scan import IN_MEMORY, Scan, checked, from_itk
from scanbridge.io.segments import read_segments
from scanbridge.io.values import unwrapped, without_missing

MOST_LABEL_VALUE = 65535
# Into how many steps a writer divides the range of float labels, to store them as integers with a scale.
STORED_STEPS = (127, 255, 32767, 65535)
# What nibabel, Pillow and SimpleITK raise for a damaged file.
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    SyntaxError,
    zlib.error,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
)


def read_scan(path: Path, is_label: bool = False) -> Scan:
    """Read a scan file, or a DICOM series by its folder or a file. A picture is one slice, with a spacing of 1."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    with reading(path, DAMAGE):
        if is_dicom(path):
            scan = read_dicom(path)
        elif is_picture(path):
            scan = read_picture(path, is_label)
        elif suffix_of(path) in NIFTI:
            scan = read_nifti(path, is_label)
        elif suffix_of(path) == SEGMENTS:
            scan = read_segments(path)
        elif suffix_of(path):
            scan = as_declared(checked(from_itk(read_itk(path), path), path), path)
        else:
            raise UserError(f"{path}: not a scan. Give a DICOM series or one of {', '.join(SUFFIXES)}.")
    return checked(scan, path)


def read_image(source: Path | Scan) -> Scan:
    """Read intensities as float32. Voxels without a value become the darkest, like air."""
    scan, path = (source, IN_MEMORY) if isinstance(source, Scan) else (read_scan(source), source)
    stored = without_missing(scan.voxels)
    stored = stored if scan.is_picture else unwrapped(stored, path)
    voxels = stored.astype(np.float32, copy=False)
    if voxels.min() == voxels.max():
        raise UserError(f"{path}: every voxel has the same value. Export the scan again, or remove it.")
    return in_hounsfield_units(replace(scan, voxels=voxels, stored_as=stored.dtype))


def read_label(path: Path, image: Scan | None = None) -> Scan:
    """Read whole label values. With `image`, they come back on its grid, which must be the same in space."""
    scan = read_scan(path, is_label=True)
    voxels = _whole_numbers(scan.voxels, path) if scan.voxels.dtype.kind == "f" else scan.voxels
    if not 0 <= voxels.min() <= voxels.max() <= MOST_LABEL_VALUE:
        raise UserError(f"{path}: has values outside 0 to {MOST_LABEL_VALUE}, so it is no label map. Check the file.")
    label = Scan(voxels.astype(np.int32), scan.affine, other_affines=scan.other_affines)
    return label if image is None else on_grid_of(image, label, path)


def read_mask(path: Path, image: Path) -> Scan:
    """Read a mask of `image` so that it pairs with that image's label, whichever of its placements each follows."""
    is_ambiguous = False
    with suppress(UserError, *DAMAGE):  # scoring needs no image
        is_ambiguous = suffix_of(image) in NIFTI and len(placements(nifti_header(image))) > 1
    return read_label(path, read_scan(image) if is_ambiguous else None)


def _whole_numbers(voxels: np.ndarray, path: Path) -> np.ndarray:
    rounded: np.ndarray = np.rint(voxels)
    if np.allclose(rounded, voxels, atol=0.01, rtol=0):
        return rounded
    values = np.unique(voxels).astype(np.float64)
    whole = np.rint(values)
    if len(values) > 1 and np.isfinite(values).all() and len(np.unique(whole)) == len(values):
        spans = (values - values[0]) / np.ptp(values)
        fitting = (n for n in STORED_STEPS if np.allclose(spans * n, np.rint(spans * n), atol=0.02, rtol=0))
        step = np.ptp(values) / next(fitting, np.inf)
        if step < 1 and np.abs(values - whole).max() <= step / 2 + 1e-3:
            return rounded
        if step >= 1:
            raise UserError(
                f"{path}: its values were scaled to fit a byte, which has changed them. Save the originals as uint16."
            )
    raise UserError(f"{path}: holds fractions, so it is no label map. Resample labels by nearest neighbour.")
