"""Which DICOM files are labels, as a segmentation (SEG) or a structure set (RTSTRUCT), and what they were drawn on."""

from __future__ import annotations

import itertools
import warnings
from contextlib import suppress
from pathlib import Path

from scanbridge.common.errors import UserError, reading
from scanbridge.io.dicom.headers import DAMAGE, Header, read_header
from scanbridge.io.formats import dicom_files, is_dicom_file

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


def dicom_label_at(path: Path) -> Path | None:
    """`path` if it is a SEG or an RTSTRUCT, or that of a folder which holds no other DICOM file."""
    files = list(itertools.islice(dicom_files(path), 2)) if path.is_dir() else [path]
    return files[0] if len(files) == 1 and is_dicom_label(files[0]) else None


def referenced_series(path: Path) -> str | None:
    """The SeriesInstanceUID of the images that a SEG or an RTSTRUCT was drawn on. None unless it names just one."""
    uids = _uids(path, "SeriesInstanceUID", *REFERENCES)
    return uids.pop() if len(uids) == 1 else None


def frames_of_reference(path: Path) -> set[str]:
    """The UIDs of the coordinates that it was drawn in. A SEG has one itself, and an RTSTRUCT lists them."""
    return _uids(path, "FrameOfReferenceUID", (), ("ReferencedFrameOfReferenceSequence",))


def _uids(path: Path, keyword: str, *ways: tuple[str, ...]) -> set[str]:
    header = read_header(path)
    with reading(path, DAMAGE), warnings.catch_warnings(action="ignore"):  # pydicom would quote a malformed UID
        return {str(item.get(keyword) or "") for way in ways for item in items_in(header, *way)} - {""}


def items_in(header: Header, *sequences: str) -> list[Header]:
    """The items of the last of some nested sequences, of which any may be missing."""
    items = [header]
    for keyword in sequences:
        items = [inner for item in items for inner in item.get(keyword) or ()]
    return items
