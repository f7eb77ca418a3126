"""Which DICOM files make up a case, and which only lie beside it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError, reading, warn_once
from scanbridge.io.dicom.headers import (
    DAMAGE,
    Header,
    frame_count,
    is_image,
    modality_of,
    numbers_of_frames,
    positions,
    read_header,
)
from scanbridge.io.dicom.stacks import HOLE
from scanbridge.io.formats import dicom_files, is_dicom, is_scan, visible_entries
from scanbridge.io.scan import OCT, check_size

Series = dict[Path, Header]
FEWEST_IN_VOLUME = 4  # slices. A smaller series beside a volume is a localiser or a dose report.
ROUNDING = 1e-2  # of directions and pixel sizes in headers


def one_file_a_series(paths: Iterable[Path]) -> list[Path]:
    """Without further files of the same series, which a shell's `*.dcm` lists. Other paths stay."""
    first: dict[object, Path] = {}
    for index, path in enumerate(paths):
        key: object = index
        with suppress(UserError):  # a damaged file is named when it is read
            key = (path.parent, _series_key(_checked(path))) if path.is_file() and is_dicom(path) else index
        first.setdefault(key, path)
    return list(first.values())


def find_series(path: Path) -> tuple[Series, list[Path]]:
    """The images of a folder's one volume, or of a file's series, and the images left out that deserve a word."""
    files = list(dicom_files(path) if path.is_dir() else dicom_files(path.parent, depth=0))
    _require_whole(files)
    found = _by_series(files)
    if not path.is_dir():
        wanted = _series_key(_checked(path))
        found = {key: series for key, series in found.items() if key == wanted}
    if not found:
        raise UserError(f"{path}: holds no DICOM images. Give the folder of a series.")
    candidates = (
        [series for series in found.values() if _is_volume(series)]
        or [series for series in found.values() if frames_in(series) >= FEWEST_IN_VOLUME]
        or list(found.values())
    )
    if len(candidates) > 1:
        listed = ", ".join(
            f"{next(iter(series)).relative_to(path)} ({frames_in(series)} slices)" for series in candidates[:8]
        )
        raise UserError(
            f"{path}: holds {len(candidates)} DICOM series. Put each in a folder of its own, "
            f"or give one file of the series to segment: {listed}."
        )
    stack = _stack(candidates[0])
    images = {file: header for series in found.values() for file, header in series.items()}
    return stack, [file for file, header in images.items() if file not in stack and not _is_localiser(header)]


def is_one_series(folder: Path) -> bool:
    """Whether a folder is one case by its own DICOM files, rather than a folder of cases with a few strays in it."""
    return is_scan(folder) and not _studies_below(folder)


def holds_volume(folder: Path) -> bool:
    """Whether a folder's own files make a volume. Damaged ones may, and are named when they are read."""
    with suppress(UserError):
        return any(map(_is_volume, _by_series(dicom_files(folder, depth=0)).values()))
    return True


def loose_series(folder: Path) -> list[Path]:
    """A file of each series that lies in a folder of cases itself, other than what only accompanies those cases."""
    files = [file for file in one_file_a_series(dicom_files(folder, depth=0)) if not _accompanies(file, set())]
    studies = _studies_below(folder) if files else set()  # which reads every header
    return [file for file in files if not _accompanies(file, studies)]


def _studies_below(folder: Path) -> set[str]:
    """The studies of the volumes in a folder's subfolders."""
    studies = set()
    for entry in filter(Path.is_dir, visible_entries(folder)):
        try:
            found = _by_series(dicom_files(entry)).values()
            studies |= {_study(header) for series in found if _is_volume(series) for header in series.values()}
        except UserError:  # it becomes a case, and is named when it is read
            studies.add("")
    return studies


def _accompanies(file: Path, studies: set[str]) -> bool:
    """Whether a file is no image, such as a structure set, or is a scout of a volume in `studies`."""
    with suppress(UserError):
        header = read_header(file)
        if not is_image(header) or (studies and _is_localiser(header) and not _is_volume(find_series(file)[0])):
            return True
        if _study(header) in studies - {""} and not _is_volume(find_series(file)[0]):
            warn_once(f"{file}: is left out, since it is no volume and its study has one. Give it by name to use it.")
            return True
    return False


def frames_in(series: Series) -> int:
    return sum(map(frame_count, series.values()))


def _checked(file: Path) -> Header:
    header = read_header(file)
    if is_image(header):
        with reading(file, DAMAGE):
            check_size((header.get("Columns"), header.Rows, frame_count(header)), file)
    return header


def _by_series(files: Iterable[Path]) -> dict[tuple[str, ...], Series]:
    found: dict[tuple[str, ...], Series] = defaultdict(dict)
    for file in files:
        if is_image(header := _checked(file)):
            found[_series_key(header)][file] = header
    return found


def _series_key(header: Header) -> tuple[str, ...]:
    """Frames that nothing joins to those of another file are a volume of their own, as each eye's OCT is."""
    is_whole = frame_count(header) > 1 and (modality_of(header) == OCT or positions(header) is None)
    whole = header.get("ConcatenationUID") or header.get("SOPInstanceUID") if is_whole else ""
    return str(header.get("SeriesInstanceUID")), str(whole), str(is_image(header))


def _study(header: Header) -> str:
    return str(header.get("StudyInstanceUID") or "")


def _require_whole(files: list[Path]) -> None:
    """A file that is named like the slices and is no DICOM is a lost slice. An empty `LOCKFILE` is not."""

    def pattern(file: Path) -> tuple[Path, str]:
        return file.parent, re.sub(r"[\d.]+", "0", file.name)

    known, patterns = set(files), set(map(pattern, files))
    for entry in (entry for folder in {file.parent for file in files} for entry in visible_entries(folder)):
        if not entry.exists() and pattern(entry) in patterns:
            raise UserError(f"{entry}: links to a file that is missing. Fetch it, or copy the series again.")
        if entry in known or not entry.is_file() or not re.search(r"\d", entry.name):
            continue
        is_empty = not entry.stat().st_size
        if pattern(entry) in patterns or (is_empty and not entry.suffix[1:].isalpha()):
            cause = "it is empty" if is_empty else "it has no DICOM header"
            raise UserError(f"{entry}: damaged or cut short ({cause}). Copy the series again, or remove the file.")


def _is_localiser(header: Header) -> bool:
    return "LOCALIZER" in (header.get("ImageType") or ())


def _is_volume(series: Series) -> bool:
    """Screenshots, and localisers in three planes, can have many images without being one."""
    slices = {file: header for file, header in _largest_group(series).items() if not _is_localiser(header)}
    if not slices:
        return False
    first = next(iter(slices.values()))
    if modality_of(first) == OCT:
        return True
    return frames_in(slices) >= FEWEST_IN_VOLUME and (frame_count(first) > 1 or positions(first) is not None)


def _layout(header: Header) -> np.ndarray:
    """What the slices of one stack have in common."""
    parts = [[header.Rows, header.Columns, header.get("SamplesPerPixel") or 1, positions(header) is None]]
    for keyword, length in (("ImageOrientationPatient", 6), ("PixelSpacing", 2)):
        rows = numbers_of_frames(header, keyword, length)
        parts.append([0] * length if rows is None else rows[0].tolist())
    return np.concatenate(parts).astype(float)


def _largest_group(series: Series) -> Series:
    groups: list[tuple[np.ndarray, Series]] = []
    for file, header in series.items():
        layout = _layout(header)
        group = next((group for first, group in groups if np.abs(first - layout).max() <= ROUNDING), None)
        if group is None:
            groups.append((layout, group := {}))
        group[file] = header
    return max((group for _, group in groups), key=frames_in)


def _stack(series: Series) -> Series:
    """Without the few images of a series that do not belong to its volume, such as a reformat's key image."""
    series = {file: header for file, header in series.items() if not _is_localiser(header)} or series
    stack = _largest_group(series)
    if not frames_in(series) - frames_in(stack) < FEWEST_IN_VOLUME <= frames_in(stack):
        return series
    return _without_other_kinds(stack)


def _without_other_kinds(stack: Series) -> Series:
    """An image of another kind, such as a projection, stays only if it takes a free place among the slices."""
    kinds = {file: (str(h.get("SOPClassUID")), str(h.get("ImageType"))) for file, h in stack.items()}
    usual, count = Counter(kinds.values()).most_common(1)[0]
    if not 0 < len(stack) - count < FEWEST_IN_VOLUME <= count:
        return stack
    places = {file: found[0] for file, header in stack.items() if (found := positions(header)) is not None}
    if len(places) < len(stack):
        return stack
    slices = np.array([place for file, place in places.items() if kinds[file] == usual])
    step = np.linalg.norm(np.ptp(slices, axis=0)) / (count - 1)

    def belongs(file: Path) -> bool:
        return kinds[file] == usual or bool(
            0.6 * step < np.linalg.norm(slices - places[file], axis=1).min() < HOLE * step
        )

    return {file: header for file, header in stack.items() if belongs(file)}
