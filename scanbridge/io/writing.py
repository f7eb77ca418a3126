"""Writing voxels on another scan's grid and in its format."""

from __future__ import annotations

from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image

from scanbridge.files import atomic
from scanbridge.io.formats import JPEG, NIFTI, is_picture, suffix_of
from scanbridge.io.reading import Scan

NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def output_path(folder: Path, case: str, like: Path) -> Path:
    """Where the result for the input `like` goes. A DICOM series gives NIfTI, and a lossy JPEG gives PNG."""
    suffix = ".nii.gz" if like.is_dir() else suffix_of(like)
    return folder / (case + (".png" if suffix in JPEG else suffix))


def write_like(scan: Scan, like: Path, path: Path) -> None:
    """Write `scan` with the geometry of the input `like`, and none of its other header fields."""
    with atomic(path) as scratch:
        if like.is_dir():
            image = nib.Nifti1Image(scan.voxels, scan.affine)
            image.header.set_xyzt_units("mm")
            nib.save(image, scratch)
        elif is_picture(like):
            Image.fromarray(np.ascontiguousarray(scan.voxels[..., 0].T)).save(scratch)
        elif suffix_of(like) in NIFTI:
            _write_nifti(scan.voxels, like, scratch)
        else:
            _write_itk(scan.voxels, like, scratch)


def _write_nifti(voxels: np.ndarray, like: Path, path: Path) -> None:
    original = nib.load(like)
    assert isinstance(original, nib.Nifti1Image)
    image = type(original)(voxels.reshape(original.shape[:3]), None, dtype=voxels.dtype)
    # Field by field, so that a viewer places mask and scan alike even when the header contradicts itself.
    for field in NIFTI_GEOMETRY:
        image.header[field] = original.header[field]
    nib.save(image, path)


def _write_itk(voxels: np.ndarray, like: Path, path: Path) -> None:
    original = sitk.ImageFileReader()
    original.SetFileName(str(like))
    original.ReadImageInformation()
    image = sitk.GetImageFromArray(voxels.reshape(original.GetSize()).T, isVector=False)
    image.SetSpacing(original.GetSpacing())
    image.SetOrigin(original.GetOrigin())
    image.SetDirection(original.GetDirection())
    sitk.WriteImage(image, str(path), useCompression=suffix_of(path) in (".nrrd", ".mha"))
