"""NRRD and MetaImage files, through SimpleITK."""

from __future__ import annotations

import math
from pathlib import Path

import SimpleITK as sitk

from scanbridge.io.formats import DETACHED, files_of, suffix_of
from scanbridge.io.scan import check_size

# Named, since ITK's own choice knows lower-case endings only.
IO = {".mha": "MetaImageIO", ".mhd": "MetaImageIO"} | dict.fromkeys((".nrrd", ".nhdr", ".seg.nrrd"), "NrrdImageIO")
BEST_COMPRESSION = 1032  # of gzip and zlib


def itk_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(IO.get(suffix_of(path), ""))
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def read_itk(path: Path) -> sitk.Image:
    reader = itk_header(path)
    shape = [*reader.GetSize(), *[reader.GetNumberOfComponents()] * (reader.GetNumberOfComponents() > 1)]
    check_size(shape, path)
    files = files_of(path)
    is_list = suffix_of(path) in DETACHED and len(files) == 1  # of one file a slice, whose sizes we do not know
    if not is_list and math.prod(shape) > BEST_COMPRESSION * sum(file.stat().st_size for file in files):
        raise EOFError("its voxels are missing")
    return reader.Execute()
