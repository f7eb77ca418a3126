"""Naming what looks like a scan in a data folder, and does not become a case."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from scanbridge.errors import warn_once
from scanbridge.io.formats import SUFFIXES, is_dicom_file, is_picture, some_names, suffix_of, visible_entries
from scanbridge.io.outputs import LEDGER

UNREAD_FORMATS = (
    *(".img", ".img.gz", ".mgz", ".mgh", ".mnc", ".par", ".vtk", ".gipl", ".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *(".e2e", ".fda", ".fds", ".vol", ".gif", ".webp", ".jp2", ".ppm", ".pgm", ".dcm.gz", ".bz2", ".zip", ".tar.gz"),
)
MOST_SEARCHED = 500  # entries of a subfolder


def name_left_out(folder: Path, scans: Sequence[Path]) -> None:
    """Warn about the entries of a folder of cases that may be scans and are not among `scans`."""
    if not scans:
        return
    taken = set(scans)
    causes: dict[str, list[Path]] = {}
    for entry in visible_entries(folder):
        if entry not in taken and (cause := _cause(entry, in_series=folder in taken)):
            causes.setdefault(cause, []).append(entry)
    for cause, entries in causes.items():
        warn_once(f"{folder}: left out {some_names(entries, 20)}. {cause}")


def _cause(entry: Path, in_series: bool) -> str | None:
    if not entry.exists():
        return "It links to something that is missing."
    if entry.is_dir():
        if not os.access(entry, os.R_OK):
            return "This user may not read it. Check its permissions."
        inside = itertools.islice(entry.rglob("[!.]*"), MOST_SEARCHED)
        if not (entry / LEDGER).exists() and any(_may_be_scan(file, in_series) for file in inside):
            return "Only DICOM is looked for in subfolders, down to four levels. Move its scans up to use them."
    elif is_picture(entry):
        return None if in_series else "Pictures beside volumes count as previews. Give them a folder of their own."
    elif suffix_of(entry):
        return "The folder is read as one DICOM series. Give the series a folder of its own to use both."
    elif entry.name.lower().endswith(UNREAD_FORMATS):
        return f"Unpack or convert it to DICOM or one of {', '.join(SUFFIXES)}."
    return None


def _may_be_scan(file: Path, in_series: bool) -> bool:
    if is_picture(file):
        return not in_series
    if suffix_of(file) or file.name.lower().endswith(UNREAD_FORMATS):
        return True
    is_named_like_a_slice = file.name[-1].isdigit() and file.is_file() and not file.suffix[1:2].isalpha()
    return not in_series and os.access(file, os.R_OK) and (is_named_like_a_slice or is_dicom_file(file))
