"""A mask as a DICOM segmentation (SEG) or structure set (RTSTRUCT), on the slices of the series that it belongs to.

Both carry that series' patient and study. highdicom is imported only here, and late: it is optional, and needs a newer
pydicom than MONAI Label allows.
"""

from __future__ import annotations

import colorsys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM

from scanbridge import __version__
from scanbridge.common.errors import UserError, warn_once
from scanbridge.io.dicom.contours import outlines
from scanbridge.io.dicom.headers import Header, frame_count, numbers_of_frames, positions
from scanbridge.io.dicom.labels import items_in
from scanbridge.io.dicom.series import find_series
from scanbridge.io.dicom.source_slices import on_source_slices
from scanbridge.io.formats import is_dicom
from scanbridge.io.scan import LPS_TO_RAS, Scan

PROGRAM = "scanbridge"
DESCRIPTION = "scanbridge: automatic, for research only"
SERIES_NUMBER = 900  # after a scanner's own, in a viewer's list
LONGEST_NAME = 64  # bytes
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # by which structure sets refer to a study
REFERRED_TO = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# The standard requires these tags and lets them be empty. Anonymisers remove them, or fill them with anything.
MAY_BE_EMPTY = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName", "SliceThickness")
CHECKED: dict[str, Callable[[Any], object]] = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
CHECKED["PatientSex"] = ("M", "F", "O").index


class Source(NamedTuple):
    """A series' headers, and in LPS millimetres each of their frames' first pixel, and a pixel's two sides as rows."""

    headers: list[Header]
    origins: np.ndarray
    sides: np.ndarray

    def slices_of(self, mask: Scan) -> np.ndarray:
        shape = self.headers[0].Columns, self.headers[0].Rows
        return on_source_slices(mask, self.origins @ LPS_TO_RAS[:3, :3], shape)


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
        return Source([_mended(headers[n]) for n in kept], np.concatenate([places[n] for n in kept]), sides)


def _mended(header: Header) -> Header:
    """As highdicom needs it."""
    for keyword in MAY_BE_EMPTY:
        header.setdefault(keyword, None)
    for keyword, check in CHECKED.items():
        valid = ""
        with suppress(ValueError, TypeError):
            check(header.get(keyword))
            valid = header.get(keyword)
        setattr(header, keyword, valid)
    # Philips repeats in each frame what highdicom looks for among the tags that frames share.
    for frame in items_in(header, "PerFrameFunctionalGroupsSequence")[:1]:
        header.SharedFunctionalGroupsSequence = header.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()]
        for keyword in {"PixelMeasuresSequence", "PlaneOrientationSequence"} & {*frame.dir()}:
            header.SharedFunctionalGroupsSequence[0].add(frame[keyword])
    return header


def _new_series(source: Source) -> dict[str, Any]:
    """The arguments that both objects give highdicom."""
    source.headers[0].decode()  # its names are written again as UTF-8, which structures' names may need
    return {
        "series_instance_uid": generate_uid(),
        "sop_instance_uid": generate_uid(),
        "series_number": SERIES_NUMBER,
        "instance_number": 1,
        "series_description": DESCRIPTION,
        "content_qualification": "RESEARCH",
        "manufacturer": PROGRAM,
        "manufacturer_model_name": PROGRAM,
        "software_versions": __version__,
        "device_serial_number": "0",
        "specific_character_set": "ISO_IR 192",
    }


def _label(name: str) -> str:
    return name.replace("\\", "/").encode()[:LONGEST_NAME].decode(errors="ignore")


def _colour(number: int) -> list[int]:
    """Steps of the golden ratio keep any number of hues apart."""
    return [round(255 * band) for band in colorsys.hsv_to_rgb((number - 1) * 0.618 % 1, 0.75, 1)]


def write_seg(mask: Scan, names: Mapping[int, str], like: Path, path: Path) -> None:
    """A binary SEG, which more viewers read than a label map. `names` has one for each of the mask's values."""
    import highdicom
    from pydicom.sr.codedict import codes

    source, numbers = source_of(like), np.zeros(max(names) + 1, np.uint8)
    numbers[list(names)] = range(1, len(names) + 1)
    algorithm = highdicom.AlgorithmIdentificationSequence(PROGRAM, codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        # A name does not tell its anatomical code, so each gets the most general one.
        highdicom.seg.SegmentDescription(
            *(number, _label(name), codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm),
            display_color=highdicom.color.CIELabColor.from_rgb(*_colour(number)),
        )
        for number, name in enumerate(names.values(), start=1)
    ]
    with warnings.catch_warnings(action="ignore"):
        frames = numbers[source.slices_of(mask)].swapaxes(1, 2)
        highdicom.seg.Segmentation(
            source.headers, frames, "BINARY", segments, content_description=DESCRIPTION, **_new_series(source)
        ).save_as(path)


def _item(**tags: Any) -> Header:
    item = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item


def _references(source: Source) -> list[Header]:
    """To each frame."""
    return [
        _item(
            ReferencedSOPClassUID=header.SOPClassUID,
            ReferencedSOPInstanceUID=header.SOPInstanceUID,
            **({"ReferencedFrameNumber": frame + 1} if frame_count(header) > 1 else {}),
        )
        for header in source.headers
        for frame in range(frame_count(header))
    ]


def _contours(slices: np.ndarray, source: Source) -> list[Header]:
    return [
        _item(
            ContourImageSequence=[reference],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=(origin + points @ source.sides).round(5).ravel().tolist(),
        )
        for mask, origin, reference in zip(slices, source.origins, _references(source), strict=True)
        for points in outlines(mask)
    ]


def write_rtstruct(mask: Scan, names: Mapping[int, str], like: Path, path: Path) -> None:
    """highdicom has no structure sets, so it gives the tags that all objects share, and we add the regions."""
    import highdicom

    source = source_of(like)
    first, slices = source.headers[0], source.slices_of(mask)
    with warnings.catch_warnings(action="ignore"):
        # Its default of implicit VRs is needed, since an explicit one limits a contour to 64 KiB.
        file = highdicom.SOPClass(
            first.StudyInstanceUID,
            sop_class_uid=pydicom.uid.RTStructureSetStorage,
            modality="RTSTRUCT",
            **_new_series(source),
        )
        file.copy_patient_and_study_information(first)
        file.StructureSetLabel, file.StructureSetName, file.ApprovalStatus = "RESEARCH ONLY", DESCRIPTION, "UNAPPROVED"
        file.StructureSetDate, file.StructureSetTime = file.InstanceCreationDate, file.InstanceCreationTime
        file.FrameOfReferenceUID, file.PositionReferenceIndicator, file.OperatorsName = (
            first.FrameOfReferenceUID,
            "",
            "",
        )
        series = _item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=_references(source))
        study = _item(ReferencedSOPClassUID=STUDY_CLASS, ReferencedSOPInstanceUID=first.StudyInstanceUID)
        study.RTReferencedSeriesSequence = [series]
        space = _item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        file.ReferencedFrameOfReferenceSequence = [space]
        file.StructureSetROISequence, file.ROIContourSequence, file.RTROIObservationsSequence = [], [], []
        for number, (value, name) in enumerate(names.items(), start=1):
            region = _item(ROINumber=number, ROIName=_label(name), ROIGenerationAlgorithm="AUTOMATIC")
            region.ReferencedFrameOfReferenceUID = first.FrameOfReferenceUID
            drawn = _item(ReferencedROINumber=number, ROIDisplayColor=_colour(number))
            if contours := _contours(slices == value, source):
                drawn.ContourSequence = contours
            file.StructureSetROISequence.append(region)
            file.ROIContourSequence.append(drawn)
            file.RTROIObservationsSequence.append(
                _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
            )
        file.save_as(path)
