"""What a SEG or an RTSTRUCT takes over from its series.

highdicom copies whatever a header says about the patient, the study and the scanner, valid or not. So it is given
headers of our own, which hold only the tags that are listed here, and only their valid values.
"""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.datadict import dictionary_VM, dictionary_VR
from pydicom.multival import MultiValue
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, format_number_as_ds, validate_value

from scanbridge.common.errors import UserError, warn_once
from scanbridge.io.dicom.headers import DAMAGE, Header, numbers_of_frames, positions
from scanbridge.io.dicom.series import find_series
from scanbridge.io.dicom.source_slices import on_source_slices
from scanbridge.io.formats import is_dicom
from scanbridge.io.scan import LPS_TO_RAS, Scan, modality_code

REFERRED_TO = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# An archive finds the series by these, so they are copied even where they are invalid.
IDENTITY = (*REFERRED_TO, "FrameOfReferenceUID", "PatientID")
# The standard requires these tags, and lets them be empty.
REQUIRED = (
    *("PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    "ReferringPhysicianName",
)
OPTIONAL = (
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight", "StudyDescription", "PatientIdentityRemoved"),
    *("DeidentificationMethod", "LossyImageCompression"),
)
# What a value must match beyond pydicom's checks, by its keyword or else its kind. Any other is TEXT.
PATTERNS = {
    "PatientSex": "[MFO]",
    "PatientIdentityRemoved": "YES|NO",
    "LossyImageCompression": "0[01]",
    "DA": r"[12]\d{7}",  # not a range, nor an anonymiser's year 1
    "TM": r"\d\d([0-5]\d){0,2}(\.\d+)?",
}
TEXT = r"[^\x00-\x1f\x7f-\x9f]*"  # without control characters


class Source(NamedTuple):
    """A series, in the order of its slices.

    Attributes:
        tags: those of its patient and study, which a result repeats.
        origins: each frame's first pixel, and `sides` a pixel's two sides as rows, in LPS millimetres.
    """

    headers: list[Header]
    tags: dict[str, str]
    origins: np.ndarray
    sides: np.ndarray

    def slices_of(self, mask: Scan) -> np.ndarray:
        shape = self.headers[0].Columns, self.headers[0].Rows
        return on_source_slices(mask, self.origins @ LPS_TO_RAS[:3, :3], shape)


def item(**tags: Any) -> Header:
    dataset = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def source_of(scan: Path) -> Source:
    """Refuses a scan that no DICOM object can refer to."""

    def unfit(cause: str) -> UserError:
        return UserError(f"{scan}: {cause}, so no SEG or RTSTRUCT can refer to it. Segment it without this --format.")

    if not is_dicom(scan):
        raise unfit("is no DICOM series")
    with warnings.catch_warnings(action="ignore"):  # pydicom would quote the patient's tags
        headers = list(find_series(scan)[0].values())
        if lacking := next((tag for header in headers for tag in REFERRED_TO if not header.get(tag)), None):
            raise unfit(f"has no {lacking}")
        if not any(header.get("FrameOfReferenceUID") for header in headers):
            warn_once(f"{scan}: has no FrameOfReferenceUID, so some viewers will not place its SEG or RTSTRUCT on it.")
            for header in headers:
                header.FrameOfReferenceUID = generate_uid(entropy_srcs=[header.SeriesInstanceUID])
        if len({(header.StudyInstanceUID, header.get("FrameOfReferenceUID")) for header in headers}) > 1:
            raise unfit("its slices differ in their study or frame of reference")
        if len(headers) > 1 and any("PerFrameFunctionalGroupsSequence" in header for header in headers):
            raise unfit("is an enhanced series in several files")
        places = [found for header in headers if (found := positions(header)) is not None]
        directions = numbers_of_frames(headers[0], "ImageOrientationPatient", 6)
        spacings = numbers_of_frames(headers[0], "PixelSpacing", 2)
        if len(places) < len(headers) or directions is None or spacings is None:
            raise unfit("its slices do not say where they lie")
        sides = directions[0].reshape(2, 3) * spacings[0, ::-1, None]
        # In order, and without the slices that were exported twice.
        kept = np.unique([(place[0] @ np.cross(*sides)).round(4) for place in places], return_index=True)[1]
        headers = [headers[n] for n in kept]
        return Source(headers, _copied_tags(headers[0], scan), np.concatenate([places[n] for n in kept]), sides)


def _copied_tags(header: Header, scan: Path) -> dict[str, str]:
    invalid = [keyword for keyword in (*IDENTITY, *REQUIRED, *OPTIONAL) if not _is_valid(header, keyword)]
    if kept := [keyword for keyword in invalid if keyword in IDENTITY]:
        warn_once(
            f"{scan}: has an invalid {', '.join(kept)}. Its SEG or RTSTRUCT must repeat that to refer to it, "
            "so a strict archive may refuse both."
        )
    if dropped := [keyword for keyword in invalid if keyword not in IDENTITY]:
        warn_once(f"{scan}: has an invalid {', '.join(dropped)}, which its SEG or RTSTRUCT does not repeat.")
    texts = {key: "\\".join(_values(header, key)) for key in (*IDENTITY, *REQUIRED, *OPTIONAL) if key not in dropped}
    if texts.get("PatientIdentityRemoved") == "YES" and not texts.get("DeidentificationMethod"):
        texts["DeidentificationMethod"] = "as in the source images"  # the standard requires one
    return dict.fromkeys(("PatientID", *REQUIRED), "") | {keyword: text for keyword, text in texts.items() if text}


def _values(header: Header, keyword: str) -> list[str]:
    value = header.get(keyword)
    return [] if value in (None, "") else list(map(str, value if isinstance(value, MultiValue) else [value]))


def _is_valid(header: Header, keyword: str) -> bool:
    kind = dictionary_VR(keyword)
    try:
        values = _values(header, keyword)
        for value in values:
            validate_value(kind, value.encode(), pydicom.config.RAISE)  # validators count the bytes of UTF-8
            if kind == "DA":
                DA(value)  # which refuses the 31st of February
            if kind == "PN" and any(group.count("^") > 4 for group in value.split("=")):
                return False
    except DAMAGE:
        return False
    is_allowed = all(re.fullmatch(PATTERNS.get(keyword) or PATTERNS.get(kind, TEXT), value) for value in values)
    return is_allowed and (len(values) < 2 or dictionary_VM(keyword) != "1")


def clean_headers(source: Source, step: float) -> list[Header]:
    """A header for each file. `step` is the thickness of slices that declare none, since a SEG requires one."""

    def decimals(numbers: Any) -> list[str]:
        """Of 16 characters at most, which exporters often exceed."""
        return [format_number_as_ds(float(number)) for number in np.ravel(numbers).round(10)]

    first, sizes = source.headers[0], np.linalg.norm(source.sides, axis=1)
    thickness = step
    with suppress(ValueError):  # such as "3,0"
        if (declared := numbers_of_frames(first, "SliceThickness", 1)) is not None:
            thickness = abs(declared[0, 0]) or step
    measures = {"PixelSpacing": decimals(sizes[::-1]), "SliceThickness": decimals(thickness)}
    orientation = {"ImageOrientationPatient": decimals(source.sides / sizes[:, None])}
    places = [{"ImagePositionPatient": decimals(origin)} for origin in source.origins]
    if "PerFrameFunctionalGroupsSequence" in first:
        shared = item(PixelMeasuresSequence=[item(**measures)], PlaneOrientationSequence=[item(**orientation)])
        frames = [item(PlanePositionSequence=[item(**place)]) for place in places]
        groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
        geometries: list[dict[str, Any]] = [groups | {"NumberOfFrames": len(frames)}]
    else:
        geometries = [measures | orientation | place for place in places]
    modality = modality_code(str(first.get("Modality"))) or "OT"  # "other"
    common = source.tags | {"Rows": first.Rows, "Columns": first.Columns, "Modality": modality}
    return [
        item(**common | geometry | {keyword: header.get(keyword) for keyword in REFERRED_TO})
        for header, geometry in zip(source.headers, geometries, strict=True)
    ]
