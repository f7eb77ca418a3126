"""NRRD and MetaImage files, through SimpleITK."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk

from scanbridge.io.formats import DETACHED, files_of, suffix_of
from scanbridge.io.itk_headers import header_fields, is_nrrd, missing_kinds
from scanbridge.io.scan import BEST_COMPRESSION, check_size

# Named, since ITK's own choice knows lower-case endings only.
IO = {".mha": "MetaImageIO", ".mhd": "MetaImageIO"} | dict.fromkeys((".nrrd", ".nhdr", ".seg.nrrd"), "NrrdImageIO")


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
        return reader.Execute()
