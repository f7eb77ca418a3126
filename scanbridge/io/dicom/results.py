"""A mask as a DICOM segmentation (SEG) or structure set (RTSTRUCT), on the slices of the series that it belongs to.

Both carry that series' patient and study. highdicom is imported only here, and late: it is optional, and needs a newer
pydicom than MONAI Label allows.
"""

from __future__ import annotations

import colorsys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from scanbridge import __version__
from scanbridge.common.errors import warn_once
from scanbridge.io.dicom.contours import outlines
from scanbridge.io.dicom.headers import Header, frame_count
from scanbridge.io.dicom.result_sources import Source, clean_headers, item, source_of
from scanbridge.io.scan import Scan

PROGRAM = "scanbridge"
DESCRIPTION = "scanbridge: automatic, for research only"
SERIES_NUMBER = 900  # after a scanner's own, in a viewer's list
LONGEST_NAME = 64  # bytes
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # by which structure sets refer to a study


def _new_series() -> dict[str, Any]:
    """The arguments that both objects give highdicom."""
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
        "specific_character_set": "ISO_IR 192",  # UTF-8
    }


def _label(name: str) -> str:
    """DICOM allows neither a backslash nor a tab or line break in it."""
    return " ".join(name.split()).replace("\\", "/").encode()[:LONGEST_NAME].decode(errors="ignore")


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
        headers = clean_headers(source, mask.spacing[2])
        highdicom.seg.Segmentation(
            headers, frames, "BINARY", segments, content_description=DESCRIPTION, **_new_series()
        ).save_as(path)


def _references(source: Source) -> list[Header]:
    """To each frame."""
    return [
        item(
            ReferencedSOPClassUID=header.SOPClassUID,
            ReferencedSOPInstanceUID=header.SOPInstanceUID,
            **({"ReferencedFrameNumber": frame + 1} if frame_count(header) > 1 else {}),
        )
        for header in source.headers
        for frame in range(frame_count(header))
    ]


def _contours(slices: np.ndarray, source: Source) -> list[Header]:
    return [
        item(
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
    if not slices.any():  # dciodvfy and programs of its age require a region
        warn_once(f"{like}: gets no RTSTRUCT, since no structure was found in it.")
        return
    with warnings.catch_warnings(action="ignore"):
        # Its default of implicit VRs is needed, since an explicit one limits a contour to 64 KiB.
        file = highdicom.SOPClass(
            first.StudyInstanceUID,
            sop_class_uid=pydicom.uid.RTStructureSetStorage,
            modality="RTSTRUCT",
            **_new_series(),
        )
        file.copy_patient_and_study_information(item(**source.tags))
        file.StructureSetLabel, file.StructureSetName, file.ApprovalStatus = "RESEARCH ONLY", DESCRIPTION, "UNAPPROVED"
        file.StructureSetDate, file.StructureSetTime = file.InstanceCreationDate, file.InstanceCreationTime
        file.FrameOfReferenceUID = first.FrameOfReferenceUID
        file.PositionReferenceIndicator = file.OperatorsName = ""
        series = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=_references(source))
        study = item(ReferencedSOPClassUID=STUDY_CLASS, ReferencedSOPInstanceUID=first.StudyInstanceUID)
        study.RTReferencedSeriesSequence = [series]
        space = item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        file.ReferencedFrameOfReferenceSequence = [space]
        file.StructureSetROISequence, file.ROIContourSequence, file.RTROIObservationsSequence = [], [], []
        for number, (value, name) in enumerate(names.items(), start=1):
            # rt-utils fails on a region without contours, and the standard forbids an empty list of them.
            if not (contours := _contours(slices == value, source)):
                continue
            region = item(ROINumber=number, ROIName=_label(name), ROIGenerationAlgorithm="AUTOMATIC")
            region.ReferencedFrameOfReferenceUID = first.FrameOfReferenceUID
            drawn = item(ReferencedROINumber=number, ROIDisplayColor=_colour(number), ContourSequence=contours)
            file.StructureSetROISequence.append(region)
            file.ROIContourSequence.append(drawn)
            file.RTROIObservationsSequence.append(
                item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
            )
        file.save_as(path)
