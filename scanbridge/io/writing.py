"""Writing voxels on another scan's grid and in its format."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image

from scanbridge.files import atomic
from scanbridge.io.formats import DETACHED, JPEG, NIFTI, is_dicom, is_picture, stem_of, suffix_of
from scanbridge.io.itk_files import itk_header, read_itk
from scanbridge.io.nifti import nifti_header
from scanbridge.io.scan import LPS_TO_RAS, Scan

NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def output_path(folder: Path, case: str, like: Path) -> Path:
    """Where the result for the input `like` goes. A DICOM series gives NIfTI, and a lossy JPEG gives PNG."""
    suffix = ".nii.gz" if is_dicom(like) else suffix_of(like)
    return folder / (case + (".png" if suffix in JPEG else suffix))


def write_like(scan: Scan, like: Path, path: Path, fields: Mapping[str, str] | None = None) -> None:
    """Write `scan` with the geometry of the input `like`, and none of its other header fields.

    Args:
        fields: for the header of an NRRD or MetaImage.
    """
    with atomic(path) as scratch:
        if is_picture(path):
            Image.fromarray(np.ascontiguousarray(scan.voxels[..., 0].T)).save(scratch)
        elif is_dicom(like) and suffix_of(path) in NIFTI:
            image = nib.Nifti1Image(scan.voxels, scan.affine, dtype=scan.voxels.dtype)
            image.set_qform(scan.affine, "scanner")
            image.header.set_xyzt_units("mm")
            nib.save(image, scratch)
        elif suffix_of(like) in NIFTI and suffix_of(path) in NIFTI:
            nib.save(nifti_like(scan.voxels, nifti_header(like)), scratch)
        else:
            _write_itk(scan, like, scratch, fields or {})


def voxel_file(header: Path) -> Path:
    """Where a detached header's voxels go. Both formats would read a `%` in that name as a pattern for many files."""
    return header.with_name(stem_of(header).replace("%", "％") + ".raw")


def nifti_like(voxels: np.ndarray, original: nib.Nifti1Image) -> nib.Nifti1Image:
    image = type(original)(voxels.reshape(original.shape[:3]), None, dtype=voxels.dtype)
    # Field by field, so that a viewer places mask and scan alike even when the header contradicts itself.
    for field in NIFTI_GEOMETRY:
        image.header[field] = original.header[field]
    return type(original)(image.dataobj, original.affine, image.header)


def _write_itk(scan: Scan, like: Path, path: Path, fields: Mapping[str, str]) -> None:
    original = None
    with suppress(RuntimeError):  # ITK reads neither NIfTI-2 nor a sheared sform
        original = None if is_dicom(like) else itk_header(like)
    if original is None:
        image, axes = sitk.GetImageFromArray(scan.voxels.T), (LPS_TO_RAS @ scan.affine)[:3]
        geometry = scan.spacing.tolist(), axes[:, 3].tolist(), (axes[:, :3] / scan.spacing).ravel().tolist()
    else:
        image = sitk.GetImageFromArray(scan.voxels.reshape(original.GetSize()).T, isVector=False)
        geometry = original.GetSpacing(), original.GetOrigin(), original.GetDirection()
    image.SetSpacing(geometry[0])
    image.SetOrigin(geometry[1])
    image.SetDirection(geometry[2])
    for key, value in fields.items():
        image.SetMetaData(key, value)
    detached = suffix_of(path) in DETACHED
    named = voxel_file(path).with_suffix(path.suffix) if detached else path  # ITK names the voxels after the header
    try:
        sitk.WriteImage(image, str(named), useCompression=not detached)
        named.rename(path)
        whole = sitk.Hash(read_itk(path)) == sitk.Hash(image)
    except (RuntimeError, EOFError):
        whole = False
    if not whole:  # on a full disk, ITK may cut a file short and say nothing
        raise OSError(errno.EIO, "it was cut short")
