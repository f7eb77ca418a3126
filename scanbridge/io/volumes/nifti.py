"""NIfTI-1 and -2, through nibabel."""

from __future__ import annotations

import gzip
import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.io.formats import NIFTI, is_dicom, suffix_of
from scanbridge.io.scan import (
    BEST_COMPRESSION,
    LPS_TO_RAS,
    Content,
    Scan,
    channels_first,
    check_size,
    require_no_time_points,
    unsized,
)
from scanbridge.io.values import unwrapped
from scanbridge.io.volumes.itk_files import write_itk

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and micrometres
PIECE = 2**18  # bytes
GZIP = b"\x1f\x8b"
OTHER_FORMATS = {b"NRRD": ".nrrd", b"ObjectType": ".mha", b"PK\x03\x04": ".zip", b"BZh": ".bz2", GZIP: ".gz"}
BROKEN_QFORM = (ValueError, nib.spatialimages.HeaderDataError)
NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(GZIP)) == GZIP


@contextmanager
def _opened(path: Path) -> Iterator[tuple[nib.Nifti1Image, nib.Nifti1Header]]:
    """The image, and its header before nibabel's repairs. `nib.load` would go by the name, which may be wrong."""
    with gzip.open(path) if _is_gzip(path) else path.open("rb") as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
        for kind in (nib.Nifti1Image, nib.Nifti2Image):
            if kind.header_class.may_contain_header(start):
                stored = kind.header_class(start[: kind.header_class.sizeof_hdr], check=False)
                yield kind.from_file_map({"image": nib.FileHolder(fileobj=stream)}, mmap=False), stored
                return
    if suffix := next((suffix for magic, suffix in OTHER_FORMATS.items() if start.startswith(magic)), None):
        remedy = f"Rename it to end in {suffix}" if suffix in (".nrrd", ".mha") else "Unpack it"
        raise UserError(f"{path}: is named as NIfTI, but holds a {suffix} file. {remedy}.")
    raise ValueError("no NIfTI header")


def nifti_header(path: Path) -> nib.Nifti1Image:
    """The image without its voxels."""
    with _opened(path) as (image, _):
        return image


def read_nifti(path: Path, content: Content) -> Scan:
    with _opened(path) as (image, stored):
        require_no_time_points(image.shape, path, content.channels)
        check_size(image.shape, path)
        most = path.stat().st_size * (BEST_COMPRESSION if _is_gzip(path) else 1)
        if math.prod(image.shape) * image.get_data_dtype().itemsize > most:
            raise EOFError("its voxels are missing")
        proxy = image.dataobj
        assert isinstance(proxy, nib.arrayproxy.ArrayProxy)
        voxels = channels_first(_stored_voxels(proxy), path, content.channels)
    if (proxy.slope, proxy.inter) != (1, 0):
        # Once they are scaled, nothing tells where the stored numbers wrapped around.
        voxels = voxels if content.is_label or len(voxels) > 1 else unwrapped(voxels[0], path)[None]
        voxels = nib.volumeutils.apply_read_scaling(voxels, np.float64(proxy.slope), np.float64(proxy.inter))
    scan = _placed(voxels, image)
    # nibabel makes a size of 0 into 1 mm.
    return scan if stored["sform_code"] else unsized(scan, np.flatnonzero(stored["pixdim"][1:4] == 0).tolist())


def _stored_voxels(proxy: nib.arrayproxy.ArrayProxy) -> np.ndarray:
    """Unpacked in pieces, straight into their array. nibabel's one read holds them twice, and takes twice as long."""
    stream, content = (
        cast(io.BufferedIOBase, proxy.file_like),
        np.empty(math.prod(proxy.shape) * proxy.dtype.itemsize, np.uint8),
    )
    stream.seek(proxy.offset)
    for start in range(0, content.size, PIECE):
        if stream.readinto(piece := content[start : start + PIECE].data) < len(piece):
            raise EOFError("its voxels are missing")
    # gzip compares its checksum only once it is asked for more than the last byte.
    try:
        while stream.read(PIECE):
            pass
    except gzip.BadGzipFile as error:
        if not str(error).startswith("Not a gzipped file"):  # idle bytes after a sound checksum, which gunzip skips too
            raise
    return content.view(proxy.dtype).reshape(proxy.shape, order="F")


def from_nifti(image: nib.Nifti1Image, path: Path) -> Scan:
    return _placed(channels_first(np.asarray(image.dataobj), path), image)


def _placed(voxels: np.ndarray, image: nib.Nifti1Image) -> Scan:
    affine, *others = placements(image)
    return Scan(voxels, affine, warning=_orientation_warning(image.header), other_affines=tuple(others))


def placements(image: nib.Nifti1Image) -> list[np.ndarray]:
    """Our affine, from the sform where there is one and else the qform, and then any other that ITK may choose."""
    header = image.header
    affine = np.array(header.get_best_affine() if image.affine is None else image.affine, dtype=float)
    pixdim, sizes = np.abs(header["pixdim"][1:4]), nib.affines.voxel_sizes(affine)
    others = []
    if pixdim.all() and sizes.all():
        with_pixdim = affine * [*pixdim / sizes, 1]
        others.append(with_pixdim)
        if np.allclose(sizes, 1):  # some exporters leave a unit sform and keep the true voxel size in pixdim alone
            others.append(affine)
            affine = affine * [*pixdim, 1]
    if header["qform_code"]:
        with suppress(*BROKEN_QFORM):
            others.insert(0, header.get_qform())
    elif not header["sform_code"]:
        others.append(LPS_TO_RAS * [*pixdim, 1])
    others = [other for other in others if np.isfinite(other).all() and not np.allclose(other, affine, atol=1e-3)]
    to_mm = np.diag([*[MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)] * 3, 1])
    return [to_mm @ each for each in (affine, *others)]


def _orientation_warning(header: nib.Nifti1Header) -> str | None:
    if not header["sform_code"] and not header["qform_code"]:
        return "has neither an sform nor a qform, so it is taken to be LAS. Check left and right."
    if header["sform_code"] and header["qform_code"]:
        with suppress(*BROKEN_QFORM):  # it is no rival
            sform, qform = ("".join(map(str, nib.aff2axcodes(f))) for f in (header.get_sform(), header.get_qform()))
            if sform != qform:
                return f"its qform ({qform}) contradicts its sform ({sform}), which is used. Check left and right."
    return None


def nifti_like(voxels: np.ndarray, original: nib.Nifti1Image) -> nib.Nifti1Image:
    image = type(original)(voxels.reshape(original.shape[:3]), None, dtype=voxels.dtype)
    # Field by field, so that a viewer places mask and scan alike even when the header contradicts itself.
    for field in NIFTI_GEOMETRY:
        image.header[field] = original.header[field]
    return type(original)(image.dataobj, original.affine, image.header)


def write_nifti(scan: Scan, like: Path, path: Path, fields: Mapping[str, str]) -> None:
    if is_dicom(like):
        image = nib.Nifti1Image(scan.volume, scan.affine, dtype=scan.voxels.dtype)
        image.set_qform(scan.affine, "scanner")
        image.header.set_xyzt_units("mm")
        nib.save(image, path)
    elif suffix_of(like) in NIFTI:
        nib.save(nifti_like(scan.volume, nifti_header(like)), path)
    else:
        write_itk(scan, like, path, fields)
