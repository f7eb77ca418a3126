"""Which DICOM files are labels, as a segmentation (SEG) or a structure set (RTSTRUCT), and what they were drawn on."""

from __future__ import annotations

import warnings
from contextlib import suppress
from pathlib import Path

from scanbridge.errors import UserError, reading
from scanbridge.io.dicom_headers import DAMAGE, Header, read_header
from scanbridge.io.formats import is_dicom_file

SEG, RTSTRUCT = "SEG", "RTSTRUCT"  # their modalities
# The nested sequences in which each names its series.
REFERENCES = (
    ("ReferencedSeriesSequence",),
    ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"),
)


def is_dicom_label(path: Path) -> bool:
    """Whether a file is a SEG or an RTSTRUCT. A damaged header is neither, and is named when it is read."""
    with suppress(UserError):
        return is_dicom_file(path) and read_header(path).get("Modality") in (SEG, RTSTRUCT)
    return False


def referenced_series(path: Path) -> str | None:
    """The SeriesInstanceUID of the images that a SEG or an RTSTRUCT was drawn on. None unless it names just one."""
    header = read_header(path)
    with reading(path, DAMAGE), warnings.catch_warnings(action="ignore"):  # pydicom would quote a malformed UID
        uids = {str(item.get("SeriesInstanceUID") or "") for way in REFERENCES for item in items_in(header, *way)}
    uids.discard("")
    return uids.pop() if len(uids) == 1 else None


def items_in(header: Header, *sequences: str) -> list[Header]:
    """The items of the last of some nested sequences, of which any may be missing."""
    items = [header]
    for keyword in sequences:
        items = [inner for item in items for inner in item.get(keyword) or ()]
    return items
