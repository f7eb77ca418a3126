"""Which files are scans, and what their cases are called."""

from __future__ import annotations

import functools
import hashlib
import re
from pathlib import Path

NIFTI = (".nii.gz", ".nii")
ITK_VOLUMES = (".nrrd", ".nhdr", ".mha", ".mhd")
JPEG = (".jpg", ".jpeg")
PICTURES = (".png", ".tif", ".tiff", ".bmp", *JPEG)
SUFFIXES = NIFTI + ITK_VOLUMES + PICTURES


def suffix_of(path: Path) -> str:
    """A scan file's format suffix in lower case, or "" for any other file."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    """The name without its format suffix. Other dots stay."""
    return path.name if path.is_dir() else path.name[: len(path.name) - len(suffix_of(path))]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries by name, without hidden files such as `.DS_Store` and `._scan.nii`."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def is_dicom_file(path: Path) -> bool:
    """Tell by the magic number, since DICOM files often have no extension. A DICOMDIR is an index, not an image."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def is_scan(path: Path) -> bool:
    """Whether `path` is a scan file or a DICOM series folder."""
    if path.is_dir():
        return any(is_dicom_file(entry) for entry in visible_entries(path))
    return bool(suffix_of(path))


def scans_in(folder: Path) -> list[Path]:
    """A folder's scans. Pictures that lie beside volumes are previews, not scans."""
    scans = [entry for entry in visible_entries(folder) if is_scan(entry)] if folder.is_dir() else []
    volumes = [scan for scan in scans if not is_picture(scan)]
    return volumes or scans


def is_picture(path: Path) -> bool:
    return suffix_of(path) in PICTURES and not path.is_dir()


def _files_of(scan: Path) -> list[Path]:
    if scan.is_dir():
        return [entry for entry in visible_entries(scan) if entry.is_file()]
    if suffix_of(scan) in (".mhd", ".nhdr"):
        named = re.search(rb"(?im)^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", scan.read_bytes())
        voxels = scan.parent / named[1].decode(errors="replace") if named else None
        if voxels and voxels.is_file():
            return [scan, voxels]
    return [scan]


@functools.cache
def _file_digest(path: Path, size: int, modified: int) -> bytes:
    """`size` and `modified` are there to expire the memo."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def content_digest(scan: Path) -> str:
    """A hash of a scan's bytes, which survives moving and renaming it."""
    parts = sorted(_file_digest(file, file.stat().st_size, file.stat().st_mtime_ns) for file in _files_of(scan))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:24]
