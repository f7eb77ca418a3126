"""Which files are scans, and what their cases are called."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

NIFTI = (".nii.gz", ".nii")
SEGMENTS = ".seg.nrrd"
ITK_VOLUMES = (SEGMENTS, ".nrrd", ".nhdr", ".mha", ".mhd")
DETACHED = (".mhd", ".nhdr")  # headers, whose voxels lie in another file
JPEG = (".jpg", ".jpeg")
TIFF = (".tif", ".tiff")
PICTURES = (".png", *TIFF, ".bmp", ".gif", *JPEG)
SUFFIXES = NIFTI + ITK_VOLUMES + PICTURES
DEEPEST_SERIES = 3  # folders below a case's own


def suffix_of(path: Path) -> str:
    """A scan file's format suffix in lower case, or "" for any other file."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    """The name without its format suffix. Other dots stay."""
    suffix = suffix_of(path) or ".dcm" * path.name.lower().endswith(".dcm")
    return path.name if path.is_dir() else path.name[: len(path.name) - len(suffix)]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries by name, without hidden files such as `.DS_Store` and `._scan.nii`."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def is_dicom_file(path: Path) -> bool:
    """Tell by the content, since DICOM files often have no extension. A DICOMDIR is an index, not an image."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or path.suffix.lower() == ".dcm" or (not suffix_of(path) and _starts_with_tags(start))


def _starts_with_tags(start: bytes) -> bool:
    """Whether a file without a preamble starts with two DICOM elements in order. Raw voxels may start like one."""
    start = start.removeprefix(b"DICM")
    for order in "<>" if len(start) >= 12 else "":
        group, element, length = struct.unpack_from(f"{order}HHI", start)
        if start[4:6].isalpha():  # an explicit VR
            end = 14 if start[4:6] == b"OB" else 8 + struct.unpack_from(f"{order}H", start, 6)[0]
        else:
            end = 8 + length
        if group in (2, 8) and element <= 0x20 and end % 2 == 0 and end + 4 <= len(start):
            following = struct.unpack_from(f"{order}HH", start, end)
            if (group, element) < following <= (group, 0x1200) or (group, following[0]) == (2, 8):
                return True
    return False


def is_dicom(scan: Path) -> bool:
    """Whether a scan is a series' folder, or a file that stands for its series."""
    return scan.is_dir() or (not suffix_of(scan) and is_dicom_file(scan))


def is_scan(path: Path) -> bool:
    """Whether `path` is a scan file or a DICOM series folder. A stray DICOM file among scans makes no series."""
    if not path.is_dir():
        return bool(suffix_of(path))
    entries = visible_entries(path)
    others = sum(suffix_of(entry) in NIFTI + ITK_VOLUMES or any(dicom_files(entry, 0)) for entry in entries)
    return len(list(itertools.islice(filter(is_dicom_file, entries), others + 1))) > others


def dicom_files(folder: Path, depth: int = DEEPEST_SERIES) -> Iterator[Path]:
    """A folder's own, and then those below it, as in an archive's patient/study/series."""
    entries = visible_entries(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []
    yield from filter(is_dicom_file, entries)
    for entry in entries if depth else ():
        yield from dicom_files(entry, depth - 1)


def scans_in(folder: Path) -> list[Path]:
    """A folder's scans. Pictures that lie beside volumes are previews, not scans."""
    entries = visible_entries(folder) if folder.is_dir() else []
    scans = [entry for entry in entries if (any(dicom_files(entry)) if entry.is_dir() else suffix_of(entry))]
    volumes = [scan for scan in scans if not is_picture(scan)]
    return volumes or scans


def is_picture(path: Path) -> bool:
    return suffix_of(path) in PICTURES and not path.is_dir() and not is_tiff_volume(path)


def is_tiff_volume(path: Path) -> bool:
    """Whether a TIFF's pages are slices, rather than one picture with its channels or its previews."""
    return bool(set(tiff_axes(path)) - set("YXCS"))


def tiff_axes(path: Path) -> str:
    """As tifffile names them, such as `ZYX`. Nothing for any other file, or a damaged one, which is named when read."""
    if suffix_of(path) not in TIFF or not path.is_file():
        return ""
    return _tiff_axes(path, path.stat().st_ctime_ns, path.stat().st_mtime_ns)


@functools.cache
def _tiff_axes(path: Path, *times: int) -> str:
    import tifffile  # only those who have TIFF files wait for it

    with suppress(OSError, ValueError, LookupError, RuntimeError, struct.error), tifffile.TiffFile(path) as tiff:
        appended = sum(not series.keyframe.is_reduced for series in tiff.series) > 1
        return "I" * appended + str(tiff.series[0].axes)
    return ""


def some_names(paths: Sequence[Path], most: int = 5) -> str:
    return ", ".join(path.name for path in paths[:most]) + f" and {len(paths) - most} more" * (len(paths) > most)


def _identifying_files(folder: Path, depth: int = DEEPEST_SERIES) -> list[Path]:
    """A series stays the same scan when a segmentation is saved below it. A scout above it does not stand for it."""
    own = list(dicom_files(folder, 0))
    subfolders = [entry for entry in visible_entries(folder) if depth and entry.is_dir() and os.access(entry, os.R_OK)]
    below = [file for subfolder in subfolders for file in _identifying_files(subfolder, depth - 1)]
    own_bytes, bytes_below = (sum(file.stat().st_size for file in files) for files in (own, below))
    return own if len(own) >= len(below) and own_bytes > bytes_below else own + below


def files_of(scan: Path) -> list[Path]:
    if scan.is_dir():
        folders = dict.fromkeys(file.parent for file in _identifying_files(scan)) or [scan]  # or one of masks
        return [entry for folder in folders for entry in visible_entries(folder) if entry.is_file()]
    if suffix_of(scan) in DETACHED:
        named = re.search(rb"(?im)^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", scan.read_bytes())
        voxels = scan.parent / os.fsdecode(named[1]) if named else None
        if voxels and voxels.is_file():
            return [scan, voxels]
    return [scan]


@functools.cache
def _file_digest(path: Path, size: int, times: tuple[int, int]) -> bytes:
    """`size` and `times` are there to expire the memo."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def content_digest(scan: Path, *more: Path) -> str:
    """A hash of a scan's bytes, which survives moving and renaming it. `more` are the files of its further channels."""
    if more:
        return hashlib.sha256("".join(map(content_digest, (scan, *more))).encode()).hexdigest()[:24]
    stats = {file: file.stat() for file in files_of(scan)}
    # A copy may keep the old file's time of modification, but not its time of change.
    parts = sorted(_file_digest(file, s.st_size, (s.st_mtime_ns, s.st_ctime_ns)) for file, s in stats.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:24]
