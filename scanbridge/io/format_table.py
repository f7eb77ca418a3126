"""The table of file formats. A new one needs a module that reads it, a row here, and its suffixes in `formats.py`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from scanbridge.common.errors import UserError
from scanbridge.io.dicom.volume import read_dicom
from scanbridge.io.formats import ITK_VOLUMES, NIFTI, SEGMENTS, SUFFIXES, TIFF, is_dicom, is_picture, suffix_of
from scanbridge.io.pictures.files import read_picture, write_picture
from scanbridge.io.pictures.tiff_stacks import read_tiff, write_tiff
from scanbridge.io.scan import Content, Scan
from scanbridge.io.volumes.itk_files import read_itk_scan, write_itk
from scanbridge.io.volumes.nifti import read_nifti, write_nifti
from scanbridge.io.volumes.segments import read_segments


class Format(NamedTuple):
    """How one kind of file is recognised, read and written.

    Attributes:
        write: takes a scan of one channel, the input whose geometry it has, the path to write, and header fields.
            It is None for a format whose results are written as NIfTI.
    """

    matches: Callable[[Path], bool]
    read: Callable[[Path, Content], Scan]
    write: Callable[[Scan, Path, Path, Mapping[str, str]], None] | None


def _ends_in(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: suffix_of(path) in suffixes


# The first that matches counts.
FORMATS = (
    Format(is_dicom, read_dicom, None),
    Format(_ends_in(*TIFF), read_tiff, write_tiff),
    Format(is_picture, read_picture, write_picture),
    Format(_ends_in(*NIFTI), read_nifti, write_nifti),
    Format(_ends_in(SEGMENTS), read_segments, write_itk),
    Format(_ends_in(*ITK_VOLUMES), read_itk_scan, write_itk),
)


def format_of(path: Path) -> Format:
    for candidate in FORMATS:
        if candidate.matches(path):
            return candidate
    raise UserError(f"{path}: not a scan. Give a DICOM series or one of {', '.join(SUFFIXES)}.")
