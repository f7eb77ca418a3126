"""The tags of one DICOM file, through pydicom."""

from __future__ import annotations

import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import UID

from scanbridge.common.errors import reading
from scanbridge.io.scan import OCT, modality_code

Header = pydicom.Dataset
DAMAGE = (OSError, EOFError, RuntimeError, ValueError, TypeError, struct.error, pydicom.errors.InvalidDicomError)
# The functional group in which an enhanced file keeps a tag.
GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "InStackPositionNumber": "FrameContentSequence",
    **dict.fromkeys(("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"), "PixelMeasuresSequence"),
    **dict.fromkeys(("RescaleSlope", "RescaleIntercept"), "PixelValueTransformationSequence"),
}
MODALITY_OF_CLASS = {"CT Image": "CT", "MR Image": "MR", "Ophthalmic Tomography": OCT}


def read_header(file: Path) -> Header:
    with reading(file, DAMAGE), warnings.catch_warnings(action="ignore"):  # they would quote the patient's tags
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if not len(header) or ("Image" in _class_name(header) and "Rows" not in header):
            raise EOFError("its header is incomplete")
        return header


def _class_name(header: Header) -> str:
    return str(UID(str(header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID", ""))).name)


def is_image(header: Header) -> bool:
    return "Rows" in header and header.get("Modality") not in ("SEG", "RTDOSE")


def modality_of(header: Header) -> str | None:
    code = str(header.get("Modality") or "").strip().upper()
    if code in ("", "OT"):  # "other"
        return next((code for name, code in MODALITY_OF_CLASS.items() if name in _class_name(header)), None)
    return modality_code(code) or code


def frame_count(header: Header) -> int:
    return int(header.get("NumberOfFrames") or 1)


def of_frames(header: Header, keyword: str) -> list[Any]:
    """Each frame's value or None: its own, else the one that the frames share, else the file's."""

    def within(groups: Any) -> Any:
        return (groups.get(GROUPS[keyword]) or [{}])[0].get(keyword)

    def first(*values: Any) -> Any:
        return next((value for value in values if value is not None and value != ""), None)

    detector = (header.get("DetectorInformationSequence") or [{}])[0]  # nuclear medicine's place for the geometry
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    common = first(within(shared), header.get(keyword), detector.get(keyword))
    own = [first(within(frame), common) for frame in header.get("PerFrameFunctionalGroupsSequence") or ()]
    return own if len(own) == frame_count(header) else [common] * frame_count(header)


def numbers_of_frames(header: Header, keyword: str, length: int) -> np.ndarray | None:
    """A row of numbers for each frame, or None unless every frame has one."""
    rows = [np.array(value, dtype=float).ravel() for value in of_frames(header, keyword)]  # None becomes NaN
    return np.array(rows) if all(len(row) == length and np.isfinite(row).all() for row in rows) else None


def positions(header: Header) -> np.ndarray | None:
    """Where each frame lies. One position for many frames is only the first one's, unless each repeats it."""
    found = numbers_of_frames(header, "ImagePositionPatient", 3)
    if found is None or len(found) == 1 or np.ptp(found, axis=0).any():
        return found
    frames = header.get("PerFrameFunctionalGroupsSequence") or [{}]
    return found if "PlanePositionSequence" in frames[0] and modality_of(header) != OCT else None
