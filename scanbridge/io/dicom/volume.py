"""A DICOM series as a volume: its frames, put where the headers say."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.io.dicom.headers import Header, frame_count, modality_of, numbers_of_frames, positions, read_header
from scanbridge.io.dicom.pixels import Frame, intensities, read_frames
from scanbridge.io.dicom.series import ROUNDING, Series, find_series, frames_in
from scanbridge.io.dicom.stacks import regular_volume, several_at_one_place
from scanbridge.io.formats import dicom_files, is_dicom, some_names
from scanbridge.io.scan import (
    LPS_TO_RAS,
    OCT,
    Content,
    Scan,
    SourceSlice,
    check_size,
    unoriented,
    unsized,
    with_warning,
)

SAME_PLACE = 1e-3  # millimetres
PIXEL_SIZES = ("ImagerPixelSpacing", "NominalScannedPixelSpacing")  # of files that have no PixelSpacing


def patient_id(path: Path) -> str | None:
    """The PatientID of a case given as a folder or a file, from one header. None where it is empty."""
    file = next(dicom_files(path), None) if path.is_dir() else path
    if file is None or not is_dicom(file):
        return None
    header = read_header(file)
    with warnings.catch_warnings(action="ignore"):  # pydicom decodes a value on first use, and would quote it
        return str(header.get("PatientID") or "").strip() or None


def read_dicom(path: Path, content: Content) -> Scan:
    series, left_out = find_series(path)
    headers = list(series.values())
    check_size((headers[0].Columns, headers[0].Rows, frames_in(series)), path)
    origins = _joined([positions(header) for header in headers])
    directions, spacings = _every(headers, "ImageOrientationPatient", 6), _every(headers, "PixelSpacing", 2)
    directions = directions if directions is not None and directions.any() else None
    spacings = spacings if spacings is not None and spacings.all() else None
    sizes = np.array([(header.Rows, header.Columns) for header in headers])
    is_oct = modality_of(headers[0]) == OCT
    if any(rows is not None and np.ptp(rows, axis=0).max() > ROUNDING for rows in (directions, spacings, sizes)):
        raise UserError(f"{path}: its slices differ in size or direction. Keep those of one volume.")
    if origins is not None and is_oct and not np.ptp(origins, axis=0).any():
        origins = None  # a placeholder

    axes = np.eye(3, 2) if directions is None else directions[0].reshape(2, 3).T
    pixel = spacings[0] if spacings is not None else _other_pixel_size(headers[0])
    # PixelSpacing gives the step between rows first, and the orientation that along a row.
    axes = LPS_TO_RAS[:3, :3] @ axes * (1 if pixel is None else pixel[::-1])
    if origins is not None and directions is not None and pixel is not None:
        scan = _placed(series, axes, origins @ LPS_TO_RAS[:3, :3], path)
    elif is_oct or len({str(header.get("SOPInstanceUID", file)) for file, header in series.items()}) == 1:
        scan = _in_file_order(series, axes, origins, path)
    else:
        lacking = "how large their pixels are" if origins is not None and pixel is None else "where they lie"
        raise UserError(f"{path}: its slices do not say {lacking}. Export the original series.")
    scan = replace(scan, modality=modality_of(headers[0]))
    scan = unsized(scan, (0, 1) if pixel is None else ())
    scan = unoriented(scan) if directions is None else scan
    stray = f"is read without {some_names(left_out)}, which its volume has no place for."
    return with_warning(scan, stray if left_out else None)


def _joined(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    known = [part for part in parts if part is not None]
    return np.concatenate(known) if len(known) == len(parts) else None


def _every(headers: Sequence[Header], keyword: str, length: int) -> np.ndarray | None:
    return _joined([numbers_of_frames(header, keyword, length) for header in headers])


def _other_pixel_size(header: Header) -> np.ndarray | None:
    sizes = [np.array(header.get(keyword), dtype=float).ravel() for keyword in PIXEL_SIZES]
    for region in header.get("SequenceOfUltrasoundRegions") or ():
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3:  # centimetres
            sizes.append(10 * np.abs([region.PhysicalDeltaY, region.PhysicalDeltaX]))
    return next((size for size in sizes if len(size) == 2 and (size > 0).all()), None)


def _in_order(series: Series, keys: np.ndarray) -> tuple[list[Frame], list[int]]:
    """The frames sorted by a key for each, without those that were exported twice, and the indices of those kept."""
    frames = [frame for file, header in series.items() for frame in read_frames(file, header)]
    kept: list[int] = []
    for index in np.argsort(keys, kind="stable").tolist():
        is_copy = (
            kept and keys[index] - keys[kept[-1]] < SAME_PLACE and frames[index].shows_the_same_as(frames[kept[-1]])
        )
        kept += [] if is_copy else [index]
    return [frames[index] for index in kept], kept


def _normal(axes: np.ndarray) -> np.ndarray:
    normal = np.cross(*axes.T)
    return np.asarray(normal / np.linalg.norm(normal))


def _placed(series: Series, axes: np.ndarray, origins: np.ndarray, path: Path) -> Scan:
    frames, kept = _in_order(series, origins @ _normal(axes))
    if len(frames) > 1:
        return _regular(frames, axes, origins[kept], path)
    return _evenly_spaced(frames, axes, _declared_step(frames[0].header, 1), path)


def _in_file_order(series: Series, axes: np.ndarray, origins: np.ndarray | None, path: Path) -> Scan:
    """Frames that have numbers rather than places: those of one file, or an OCT's B-scans."""
    headers = list(series.values())
    numbers = _every(headers, "InStackPositionNumber", 1)
    keys = np.concatenate([_frame_numbers(header) for header in headers]) if numbers is None else numbers.ravel()
    frames, kept = _in_order(series, keys)
    is_oct, is_stack = modality_of(headers[0]) == OCT, len(frames) > 1
    is_film = not is_oct and any(headers[0].get(keyword) for keyword in ("FrameTime", "FrameTimeVector"))
    if is_stack and (is_film or len(set(keys[kept])) < len(kept)):
        raise several_at_one_place(path)
    step = _declared_step(headers[0], len(frames))
    if origins is not None and is_stack:
        step = float(np.median(np.linalg.norm(np.diff(origins[kept], axis=0), axis=1))) or step
    offsets = np.array(headers[0].get("GridFrameOffsetVector") or headers[0].get("SliceLocationVector") or (), float)
    if is_stack and offsets.size == len(keys) and np.ptp(offsets):
        order = np.argsort(offsets[kept])
        places = _first_position(frames[0].header) + np.outer(offsets[kept] - offsets[kept[0]], _normal(axes))
        return _regular([frames[index] for index in order], axes, places[order], path)
    scan = _evenly_spaced(frames, axes, step, path)
    assumed = "its frames have no positions, so they are taken to follow their normal. Check that it is not mirrored."
    return with_warning(scan, assumed if is_stack and not is_oct else None)


def _frame_numbers(header: Header) -> np.ndarray:
    if frame_count(header) == 1:
        return np.array([float(header.get("InstanceNumber") or 0)])
    return np.arange(frame_count(header), dtype=float) + int(header.get("ConcatenationFrameOffsetNumber") or 0)


def _declared_step(header: Header, count: int) -> float | None:
    """Slices may overlap or leave gaps, so their thickness is the step only for want of a better one."""
    keywords = ("SpacingBetweenSlices", "SliceThickness")
    for keyword in keywords if count > 1 else keywords[::-1]:
        if (steps := numbers_of_frames(header, keyword, 1)) is not None and (step := float(steps[0, 0])):
            return step if count > 1 and keyword == "SpacingBetweenSlices" else abs(step)
    return None


def _first_position(header: Header) -> np.ndarray:
    found = numbers_of_frames(header, "ImagePositionPatient", 3)
    return np.zeros(3) if found is None else np.asarray(found[0] @ LPS_TO_RAS[:3, :3])


def _evenly_spaced(frames: list[Frame], axes: np.ndarray, step: float | None, path: Path) -> Scan:
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, _normal(axes) * (step or 1), _first_position(frames[0].header)])
    slices = _source_slices(frames, affine[:3, 3] + np.outer(range(len(frames)), affine[:3, 2]))
    return unsized(Scan.of_volume(intensities(frames, path), affine, slices=slices), () if step else (2,))


def _regular(frames: list[Frame], axes: np.ndarray, origins: np.ndarray, path: Path) -> Scan:
    scan = regular_volume(intensities(frames, path), axes, origins, path)
    return replace(scan, slices=_source_slices(frames, origins))


def _source_slices(frames: list[Frame], origins: np.ndarray) -> tuple[SourceSlice, ...]:
    def source(frame: Frame, origin: np.ndarray) -> SourceSlice:
        number = frame.place + 1
        if frame_count(frame.header) == 1:
            with suppress(TypeError, ValueError):  # it may be missing or malformed, and few labels need it
                number = int(frame.header.get("InstanceNumber"))
        return SourceSlice(frame.file, str(frame.header.get("SOPInstanceUID")), number, frame.stored.shape, origin)

    with warnings.catch_warnings(action="ignore"):
        return tuple(map(source, frames, origins))
