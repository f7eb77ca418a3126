"""Writing voxels on another scan's grid and in its format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from scanbridge.common.files import atomic
from scanbridge.io.format_table import format_of
from scanbridge.io.formats import JPEG, is_dicom, suffix_of
from scanbridge.io.scan import Scan


def output_path(folder: Path, case: str, like: Path) -> Path:
    """Where the result for the input `like` goes. A DICOM series gives NIfTI, and a JPEG or a GIF gives PNG."""
    suffix = ".nii.gz" if is_dicom(like) else suffix_of(like)
    return folder / (case + (".png" if suffix in (*JPEG, ".gif") else suffix))


def write_like(scan: Scan, like: Path, path: Path, fields: Mapping[str, str] | None = None) -> None:
    """Write `scan` with the geometry of the input `like`, and none of its other header fields.

    Args:
        fields: for the header of an NRRD or MetaImage.
    """
    write = format_of(path).write
    assert write is not None, "output_path names only formats that can be written"
    with atomic(path) as scratch:
        write(scan, like, scratch, fields or {})
