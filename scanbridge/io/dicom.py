"""A DICOM series as a volume. pydicom reads the headers, and SimpleITK the pixels, in any compression."""

from __future__ import annotations

import struct
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import UID

from scanbridge.errors import UserError, reading
from scanbridge.io.formats import dicom_files, is_dicom, visible_entries
from scanbridge.io.scan import LPS_TO_RAS, Scan, check_size, from_itk
from scanbridge.io.stacks import regular_volume

Header = pydicom.Dataset
DAMAGE = (OSError, EOFError, RuntimeError, ValueError, TypeError, struct.error, pydicom.errors.InvalidDicomError)
FEWEST_IN_VOLUME = 4  # slices. A smaller series beside a volume is a localiser or a dose report.


def _header(file: Path) -> Header:
    with reading(file, DAMAGE), warnings.catch_warnings(action="ignore"):  # they would quote the patient's tags
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        kind = UID(str(header.file_meta.get("MediaStorageSOPClassUID", ""))).name
        if not len(header) or ("Image" in kind and "Rows" not in header):
            raise EOFError("its header is incomplete")
        return header


def one_file_a_series(paths: Iterable[Path]) -> list[Path]:
    """Without further files of the same series, which a shell's `*.dcm` lists. Other paths stay."""
    first: dict[object, Path] = {}
    for index, path in enumerate(paths):
        key: object = index
        with suppress(UserError):  # a damaged file is named when it is read
            key = (path.parent, _uid(path)) if path.is_file() and is_dicom(path) else index
        first.setdefault(key, path)
    return list(first.values())


def _uid(file: Path) -> str:
    return str(_header(file).get("SeriesInstanceUID"))


def patient_id(path: Path) -> str | None:
    """The PatientID of a case given as a folder or a file, from one header. None where it is empty."""
    file = next(dicom_files(path), None) if path.is_dir() else path
    if file is None or not is_dicom(file):
        return None
    header = _header(file)
    with warnings.catch_warnings(action="ignore"):  # pydicom decodes a value on first use, and would quote it
        return str(header.get("PatientID") or "").strip() or None


def _frames(headers: dict[Path, Header]) -> int:
    return sum(int(header.get("NumberOfFrames") or 1) for header in headers.values())


def _series(path: Path) -> dict[Path, Header]:
    """The images of a folder's one volume, or of the series that a file belongs to."""
    wanted = None if path.is_dir() else _uid(path)
    found: dict[str, dict[Path, Header]] = defaultdict(dict)
    files = list(dicom_files(path if path.is_dir() else path.parent))
    for entry in (entry for folder in {file.parent for file in files} for entry in visible_entries(folder)):
        if entry.is_file() and not entry.stat().st_size and not entry.suffix[1:].isalpha():  # named like a slice
            raise UserError(f"{entry}: damaged or cut short (it is empty). Copy the series again, or remove the file.")
    for file in files:
        header = _header(file)
        is_image = "Rows" in header and header.get("Modality") not in ("SEG", "RTDOSE")
        if is_image and wanted in (None, uid := str(header.get("SeriesInstanceUID"))):
            found[uid][file] = header
    volumes = [series for series in found.values() if _frames(series) >= FEWEST_IN_VOLUME] or list(found.values())
    if not volumes:
        raise UserError(f"{path}: holds no DICOM images. Give the folder of a series.")
    if len(volumes) > 1:
        listed = ", ".join(
            f"{next(iter(series)).relative_to(path)} ({_frames(series)} slices)" for series in volumes[:8]
        )
        raise UserError(
            f"{path}: holds {len(volumes)} DICOM series. Put each in a folder of its own, "
            f"or give one file of the series to segment: {listed}."
        )
    slices = {file: h for file, h in volumes[0].items() if "LOCALIZER" not in (h.get("ImageType") or ())}
    return slices or volumes[0]


def _of_frames(header: Header, group: str, keyword: str) -> list[Any]:
    """Each frame's value, which an enhanced file keeps in a functional group."""
    if "PerFrameFunctionalGroupsSequence" not in header:
        return [header.get(keyword)]
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    frames = header.PerFrameFunctionalGroupsSequence
    return [(frame.get(group) or shared.get(group) or [{}])[0].get(keyword) for frame in frames]


def _pixels(file: Path, header: Header) -> sitk.Image:
    """File by file, since each has a scale of its own."""
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise UserError(f"{file}: is a mosaic of slices. Convert the series to NIfTI, with dcm2niix for example.")
    scales = (_of_frames(header, "PixelValueTransformationSequence", f"Rescale{of}") for of in ("Slope", "Intercept"))
    if any(len(set(values)) > 1 for values in scales):
        raise UserError(f"{file}: scales each frame differently. Convert it to NIfTI, with dcm2niix for example.")
    with reading(file, DAMAGE):
        whole = header.Rows * header.Columns * _frames({file: header}) * header.BitsAllocated // 8
        syntax = UID(str(header.file_meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)))
        if not (syntax.is_compressed or syntax.is_deflated) and _bytes_after_header(file) < whole:
            raise EOFError("pixels are missing")
        return sitk.ReadImage(str(file), imageIO="GDCMImageIO")


def _bytes_after_header(file: Path) -> int:
    """GDCM would fill a file that is cut short with zeros."""
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        return file.stat().st_size - stream.tell() - 8  # the pixel data's own tag and length


def read_dicom(path: Path) -> Scan:
    headers = _series(path)
    first, count = next(iter(headers.values())), _frames(headers)
    check_size((first.Columns, first.Rows, count), path)

    def every(group: str, keyword: str) -> list[Any]:
        return [value for header in headers.values() for value in _of_frames(header, group, keyword)]

    origins = every("PlanePositionSequence", "ImagePositionPatient")
    directions = every("PlaneOrientationSequence", "ImageOrientationPatient")
    spacings = every("PixelMeasuresSequence", "PixelSpacing")
    is_placed = len(origins) == count and all(origins + directions + spacings)
    if len(headers) == 1 and (count == 1 or not is_placed):
        ((file, header),) = headers.items()
        return _lone_file(from_itk(_pixels(file, header), path), header)
    if not is_placed:
        raise UserError(f"{path}: its slices do not say where they lie. Export the original series.")
    sizes = [(header.Rows, header.Columns) for header in headers.values()]
    if any(np.ptp(np.array(values, dtype=float), axis=0).max() > 1e-2 for values in (directions, spacings, sizes)):
        raise UserError(f"{path}: its slices differ in size or direction. Keep those of one volume.")

    volumes = [from_itk(_pixels(file, header), file).voxels for file, header in headers.items()]
    # PixelSpacing gives the step between rows first, and the orientation that along a row.
    axes = LPS_TO_RAS[:3, :3] @ np.array(directions[0], dtype=float).reshape(2, 3).T * np.array(spacings[0])[::-1]
    places = np.array(origins, dtype=float) @ LPS_TO_RAS[:3, :3]
    order = np.argsort(places @ np.cross(*axes.T))
    slices = [plane for volume in volumes for plane in volume.T]
    return regular_volume(np.stack([slices[index] for index in order]).T, axes, places[order], path)


def _lone_file(scan: Scan, header: Header) -> Scan:
    """ITK makes a single slice 1 mm thick."""
    if scan.voxels.shape[2] == 1 and header.get("SliceThickness"):
        scan.affine[:3, 2] *= abs(float(header.SliceThickness)) / scan.spacing[2]
    return scan
