"""NRRD and MetaImage files, through SimpleITK."""

from __future__ import annotations

import errno
import math
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import SimpleITK as sitk

from scanbridge.io.formats import DETACHED, ITK_VOLUMES, files_of, is_dicom, stem_of, suffix_of
from scanbridge.io.scan import BEST_COMPRESSION, LPS_TO_RAS, Content, Scan, check_size, checked, from_itk, time_points
from scanbridge.io.volumes.checksums import verify_checksum
from scanbridge.io.volumes.itk_headers import (
    as_declared,
    declare_units,
    declared_units,
    header_fields,
    is_nrrd,
    missing_kinds,
)

# Named, since ITK's own choice knows lower-case endings only.
IO = {".mha": "MetaImageIO", ".mhd": "MetaImageIO"} | dict.fromkeys((".nrrd", ".nhdr", ".seg.nrrd"), "NrrdImageIO")
SEQUENCE_FIELD = re.compile(r"axis \d index")  # by which 3D Slicer marks a list as time points


@contextmanager
def _readable(path: Path) -> Iterator[Path]:
    """The file, or a mended copy of an NRRD that ITK would refuse or misread although it is whole."""
    fields = header_fields(path) if is_nrrd(path) else {}
    kinds, has_idle_space = missing_kinds(fields), "space" in fields and "spacedirections" not in fields
    if not kinds and not has_idle_space:
        yield path
        return
    header, *rest = re.split(rb"(\r?\n\r?\n)", path.read_bytes(), maxsplit=1)
    lines = header.splitlines()
    if has_idle_space:
        lines = [line for line in lines if not re.match(rb"(?i)space|measurement", line)]
    if len(files := files_of(path)) > 1:
        lines = [line for line in lines if not re.match(rb"(?i)data ?file:", line)]
        lines.append(b"data file: " + os.fsencode(files[1].absolute()))
    lines += [f"kinds: {kinds}".encode()] * bool(kinds)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / f"mended{suffix_of(path)}"
        copy.write_bytes(b"\n".join([*lines, b"", *rest[1:]]))
        yield copy


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(IO.get(suffix_of(path), ""))
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def itk_header(path: Path) -> sitk.ImageFileReader:
    with _readable(path) as readable:
        return _reader(readable)


def read_itk(path: Path) -> sitk.Image:
    with _readable(path) as readable:
        reader = _reader(readable)
        shape = [*reader.GetSize(), *[reader.GetNumberOfComponents()] * (reader.GetNumberOfComponents() > 1)]
        check_size(shape, path)
        files = files_of(path)
        is_list = suffix_of(path) in DETACHED and len(files) == 1  # of one file a slice, whose sizes we do not know
        if not is_list and math.prod(shape) > BEST_COMPRESSION * sum(file.stat().st_size for file in files):
            raise EOFError("its voxels are missing")
        image = reader.Execute()
    if suffix_of(path) in ITK_VOLUMES:
        verify_checksum(path, sitk.GetArrayViewFromImage(image))
    return image


def read_itk_scan(path: Path, content: Content) -> Scan:
    image = read_itk(path)
    scan = from_itk(image, path, content.channels)
    if len(scan.voxels) > content.channels and any(map(SEQUENCE_FIELD.match, image.GetMetaDataKeys())):
        raise time_points(len(scan.voxels), path)
    return as_declared(checked(scan, path), path)


def voxel_file(header: Path) -> Path:
    """Where a detached header's voxels go. Both formats would read a `%` in that name as a pattern for many files."""
    return header.with_name(stem_of(header).replace("%", "％") + ".raw")


def write_itk(scan: Scan, like: Path, path: Path, fields: Mapping[str, str]) -> None:
    """With the numbers and the unit of `like`, so that every viewer lays the two over each other.

    Where the format of `path` cannot name that unit, the numbers are in millimetres instead.
    """
    original, units = None, declared_units(like)
    if is_nrrd(path) or {*units} == {"mm"} or (suffix_of(path) in ITK_VOLUMES and len({*units}) == 1):
        with suppress(RuntimeError):  # ITK reads neither NIfTI-2 nor a sheared sform
            original = None if is_dicom(like) else itk_header(like)
    if original is None or math.prod(original.GetSize()) != scan.volume.size:  # its last axis may be channels
        units = ["mm"] * 3
        image, axes = sitk.GetImageFromArray(scan.volume.T), (LPS_TO_RAS @ scan.affine)[:3]
        geometry = scan.spacing.tolist(), axes[:, 3].tolist(), (axes[:, :3] / scan.spacing).ravel().tolist()
    else:
        image = sitk.GetImageFromArray(scan.volume.reshape(original.GetSize()).T, isVector=False)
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
        if {*units} != {"mm"}:
            declare_units(path, [*units, "", ""][: image.GetDimension()])
        whole = sitk.Hash(read_itk(path)) == sitk.Hash(image)
    except (RuntimeError, EOFError, zlib.error):
        whole = False
    if not whole:  # on a full disk, ITK may cut a file short and say nothing
        raise OSError(errno.EIO, "it was cut short")
