"""One reader for every format: voxels indexed (x, y, z), and their affine to RAS millimetres."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image, ImageOps

from scanbridge.errors import UserError, reading
from scanbridge.io.dicom import read_dicom
from scanbridge.io.formats import NIFTI, SEGMENTS, SUFFIXES, is_dicom, is_picture, suffix_of
from scanbridge.io.itk_files import BEST_COMPRESSION, read_itk
from scanbridge.io.scan import IN_MEMORY, Scan, as_volume, check_size, checked, from_itk, require_one_volume
from scanbridge.io.segments import read_segments, uncropped
from scanbridge.io.stacks import is_sheared, straightened

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and micrometres
MOST_LABEL_VALUE = 65535
MOST_PIXELS = 2**26  # of a picture: 8192 × 8192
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
            scan = _read_picture(path, is_label)
        elif suffix_of(path) in NIFTI:
            scan = _read_nifti(path)
        elif suffix_of(path) == SEGMENTS:
            scan = read_segments(path)
        elif suffix_of(path):
            scan = from_itk(read_itk(path), path)
        else:
            raise UserError(f"{path}: not a scan. Give a DICOM series or one of {', '.join(SUFFIXES)}.")
    return checked(scan, path)


def read_image(source: Path | Scan) -> Scan:
    """Read intensities as float32. Voxels without a value become the darkest, like air."""
    scan, path = (source, IN_MEMORY) if isinstance(source, Scan) else (read_scan(source), source)
    voxels = scan.voxels.astype(np.float32, copy=False)
    if scan.voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        voxels = np.where(finite, voxels, voxels[finite].min() if finite.any() else np.float32(0))
    if voxels.min() == voxels.max():
        raise UserError(f"{path}: every voxel has the same value. Export the scan again, or remove it.")
    return replace(scan, voxels=voxels, stored_as=scan.voxels.dtype)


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
    label = Scan(voxels, affine)
    label = uncropped(label, image) if suffix_of(path) == SEGMENTS else label
    label = straightened(label, path) if is_sheared(label) and not is_sheared(image) else label
    voxels, affine = label.voxels, label.affine
    if voxels.shape != image.voxels.shape:
        raise UserError(
            f"{path}: has {voxels.shape} voxels, and its image {image.voxels.shape}. Save both on the same grid."
        )
    corners = np.vstack([np.zeros(3), np.diag(voxels.shape)])
    drift = np.abs(nib.affines.apply_affine(np.linalg.inv(image.affine) @ affine, corners) - corners).max()
    if drift > 0.5:
        raise UserError(f"{path}: lies up to {drift:.1f} voxels away from its image. Save both on the same grid.")
    return Scan(voxels, image.affine)


def nifti_header(path: Path) -> nib.Nifti1Image:
    """The image, with its voxels not yet read. `nib.load` would look for `scan.Nii.gz` under another name."""
    with nib.openers.ImageOpener(str(path)) as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Image, nib.Nifti2Image):
        if kind.header_class.may_contain_header(start):
            return kind.from_file_map({"image": nib.FileHolder(str(path))}, mmap=False)  # type: ignore[no-any-return]
    raise ValueError("no NIfTI header")


def _read_nifti(path: Path) -> Scan:
    image = nifti_header(path)
    require_one_volume(image.shape, path)
    check_size(image.shape, path)
    most = path.stat().st_size * (BEST_COMPRESSION if suffix_of(path) == ".nii.gz" else 1)
    if math.prod(image.shape) * image.get_data_dtype().itemsize > most:
        raise EOFError("its voxels are missing")
    return from_nifti(image, path)


def from_nifti(image: nib.Nifti1Image, path: Path) -> Scan:
    """The sform counts where there is one, and else the qform."""
    affine = np.array(image.header.get_best_affine() if image.affine is None else image.affine, dtype=float)
    pixdim = np.abs(image.header["pixdim"][1:4])
    if np.allclose(nib.affines.voxel_sizes(affine), 1) and pixdim.all():
        # Some exporters leave a unit sform and keep the true voxel size in pixdim alone.
        affine[:3, :3] *= pixdim
    affine[:3] *= MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
    return Scan(as_volume(np.asarray(image.dataobj), path), affine, doubt=_orientation_doubt(image.header))


def _orientation_doubt(header: nib.Nifti1Header) -> str | None:
    if not header["sform_code"] and not header["qform_code"]:
        return "has neither an sform nor a qform, so it is taken to be LAS. Check left and right."
    if header["sform_code"] and header["qform_code"]:
        with suppress(ValueError, nib.spatialimages.HeaderDataError):  # a broken qform is no rival
            sform, qform = ("".join(map(str, nib.aff2axcodes(f))) for f in (header.get_sform(), header.get_qform()))
            if sform != qform:
                return f"its qform ({qform}) contradicts its sform ({sform}), which is used. Check left and right."
    return None


def _read_picture(path: Path, is_label: bool) -> Scan:
    too_large = UserError(f"{path}: claims more than the limit of {MOST_PIXELS:,} pixels. Crop or shrink it.")
    try:
        opened = Image.open(path)
    except Image.DecompressionBombError as error:
        raise too_large from error
    with opened as file:
        if math.prod(file.size) > MOST_PIXELS:
            raise too_large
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
    return Scan(np.array(picture).T[..., None], np.eye(4), is_picture=True)
