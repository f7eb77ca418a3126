"""Accounting for the files in a data folder that become no part of a case."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from scanbridge.common.errors import warn_once
from scanbridge.data.dataset import Domain
from scanbridge.data.labels.files import files_in
from scanbridge.data.labels.table import BIDS_TABLE, TABLE
from scanbridge.io.formats import SUFFIXES, files_of, is_dicom_file, is_picture, suffix_of, visible_entries
from scanbridge.io.outputs import LEDGER

UNREAD_FORMATS = (
    *(".img", ".img.gz", ".mgz", ".mgh", ".mnc", ".par", ".vtk", ".gipl", ".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *(".e2e", ".fda", ".fds", ".vol", ".webp", ".jp2", ".ppm", ".pgm", ".dcm.gz", ".bz2", ".zip", ".tar.gz"),
)
MOST_SEARCHED = 500  # entries of a subfolder
DEEPEST = 8  # levels of folders that are searched
IS_PREVIEW = "Pictures beside volumes count as previews. Give them a folder of their own."


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files below a folder, and the folders that are not entered."""
    for entry in visible_entries(folder):
        if not entry.is_dir() or _closed(entry) or len(above) >= DEEPEST:
            yield entry
        elif (place := entry.resolve()) not in (inside := (*above, folder.resolve())):  # a link may lead back up
            yield from walk(entry, inside) if place.name != "__MACOSX" else ()


def _closed(folder: Path) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK) or _holds_results(folder)


def _holds_results(folder: Path) -> bool:
    """A model's own masks must not be taken for labels, nor a run's files for scans."""
    return os.path.exists(folder / LEDGER) or all(os.path.exists(folder / name) for name in ("splits.json", "stages"))


def cause_of(entry: Path) -> str | None:
    """Why what `walk` found cannot be read, if it may be a scan or a mask."""
    if not entry.exists():
        return "It links to something that is missing."
    if not os.access(entry, os.R_OK):
        return "This user may not read it. Check its permissions."
    if entry.is_dir():
        return None if _holds_results(entry) else f"Only {DEEPEST} levels of folders are searched. Move it up."
    if entry.name.lower().endswith(UNREAD_FORMATS):
        return f"Unpack or convert it to DICOM or one of {', '.join(SUFFIXES)}."
    return None


def by_cause(causes: Iterable[tuple[Path, str]]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for entry, cause in causes:
        groups.setdefault(cause, []).append(entry)
    return groups


def some_paths(paths: Sequence[Path], folder: Path, most: int) -> str:
    more = f" and {len(paths) - most} more" * (len(paths) > most)
    return ", ".join(path.relative_to(folder).as_posix() for path in paths[:most]) + more


def warn_of_left_out(folder: Path, causes: Iterable[tuple[Path, str]]) -> None:
    for cause, entries in by_cause(causes).items():
        warn_once(f"{folder}: left out {some_paths(entries, folder, 20)}. {cause}")


def skipped_files(domain: Domain, among: Sequence[Domain]) -> dict[str, list[Path]]:
    """By the reason, everything in a domain's folder that none of the domains uses or reports as a problem."""
    used = {path for other in among for case in other.cases for path in (*case.images, *files_in(case.label))}
    used |= {
        mask for other in among for masks in (other.stray_labels, *(d.masks for d in other.doubts)) for mask in masks
    }
    # A header has a file of voxels, and one DICOM file stands for its series.
    used |= {file for path in used if suffix_of(path) and path.is_file() for file in files_of(path)}
    of_series = {path.parent for path in used if not suffix_of(path) and path.is_file()}
    above_used, known = {folder for path in used for folder in path.parents}, dict(domain.left_out)

    def why(entry: Path) -> str | None:
        if entry in used or entry in above_used or entry.name in (TABLE, BIDS_TABLE):
            return None
        if cause := known.get(entry) or cause_of(entry):
            return cause
        if entry.is_dir():
            return "It holds results of scanbridge. To use corrected masks as labels, name them in a list."
        if suffix_of(entry):
            is_slice = is_picture(entry) and entry.parent in used
            return None if is_slice else "It is not where this layout keeps its cases. To use it, give a list."
        if is_dicom_file(entry):
            is_slice = entry.parent in of_series or not used.isdisjoint(entry.parents)
            return None if is_slice else "It is DICOM, but no part of a case's volume."
        return "It is no scan or label."

    return by_cause((entry, cause) for entry in walk(domain.folder) if (cause := why(entry)))


def name_left_out(folder: Path, scans: Sequence[Path], but: Sequence[Path] = ()) -> None:
    """Warn about the entries of a folder such as `images`, or of a series, that may be scans and are not in `scans`."""
    taken = {*scans, *but}
    entries = [entry for entry in visible_entries(folder) if entry not in taken] if scans else []
    warn_of_left_out(folder, ((entry, cause) for entry in entries if (cause := _cause(entry, folder in taken))))


def _cause(entry: Path, in_series: bool) -> str | None:
    if entry.is_dir() and os.access(entry, os.R_OK):
        inside = itertools.islice(entry.rglob("[!.]*"), MOST_SEARCHED)
        if not _holds_results(entry) and any(_may_be_scan(file, in_series) for file in inside):
            return "Only DICOM is looked for in this folder's subfolders, down to four levels. Move its scans up."
        return None
    if entry.exists() and is_picture(entry):
        return None if in_series else IS_PREVIEW
    if entry.exists() and suffix_of(entry):
        return "The folder is read as one DICOM series. Give the series a folder of its own to use both."
    return cause_of(entry)


def _may_be_scan(file: Path, in_series: bool) -> bool:
    if is_picture(file):
        return not in_series
    if suffix_of(file) or file.name.lower().endswith(UNREAD_FORMATS):
        return True
    is_named_like_a_slice = file.name[-1].isdigit() and file.is_file() and not file.suffix[1:2].isalpha()
    return not in_series and os.access(file, os.R_OK) and (is_named_like_a_slice or is_dicom_file(file))
