"""What a SEG or an RTSTRUCT holds: named structures, each drawn as flat frames or contours in the patient's space.

pydicom alone reads them, so that labels need no extra, and work beside the pydicom 2 that MONAI Label pins.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement

from scanbridge.common.errors import UserError, reading, warn_once
from scanbridge.io.dicom.headers import DAMAGE, Header, frame_count, numbers_of_frames, of_frames, read_header
from scanbridge.io.dicom.labels import SEG, items_in
from scanbridge.io.scan import LPS_TO_RAS, check_size

XOR = "CLOSEDPLANAR_XOR"
CLOSED = ("CLOSED_PLANAR", XOR)
SIDES = {"7771000": "left", "24028007": "right", "G-A101": "left", "G-A100": "right"}  # SNOMED's codes, new and old
UNDEFINED_LENGTH = 0xFFFFFFFF
MISSING_TAG = (AttributeError, KeyError, IndexError)


class Drawing(NamedTuple):
    """One structure in one plane.

    Attributes:
        points: in RAS millimetres. A contour's own, or a frame's first pixel and the next one along x and along y.
        pixels: gives a frame's mask, indexed (x, y). They are unpacked one at a time, since there may be thousands.
        xor: whether a contour declares that it cancels out with the others where they overlap.
    """

    points: np.ndarray
    pixels: Callable[[], np.ndarray] | None = None
    xor: bool = False


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    with reading(path, DAMAGE + MISSING_TAG), warnings.catch_warnings(action="ignore"):  # they would quote tags
        yield


def structure_names(path: Path) -> dict[int, str]:
    """By value: a segment's own number, or a region's place in the structure set, since it may be numbered 0."""
    header = read_header(path)
    with _parsing(path):
        if header.Modality == SEG:
            return {number: name for number, name in _segments(header).items() if number}
        return {value: name for value, (name, _) in enumerate(_regions(header, path), start=1)}


def drawings_in(path: Path) -> dict[int, list[Drawing]]:
    """By the values of `structure_names`. Empty frames are left out."""
    with _parsing(path):
        file = pydicom.dcmread(path, force=True)
        if any(map(_is_cut_short, file.values())):
            raise EOFError("its end is missing")
        if file.Modality == SEG:
            return _frames(file, path)
        return {value: _contours(items) for value, (_, items) in enumerate(_regions(file, path), start=1)}


def _is_cut_short(element: object) -> bool:
    """pydicom takes what there is of a last element, and says nothing."""
    return isinstance(element, RawDataElement) and len(element.value or b"") < element.length != UNDEFINED_LENGTH


def _tidy(name: object) -> str:
    return " ".join(str(name or "").split())


def _segments(header: Header) -> dict[int, str]:
    def name(segment: Header) -> str:
        kinds = items_in(segment, "SegmentedPropertyTypeCodeSequence")
        given = map(_tidy, (segment.get("SegmentLabel"), *(kind.get("CodeMeaning") for kind in kinds)))
        return _with_side(next(filter(None, given), f"segment {segment.SegmentNumber}"), segment, kinds)

    return {int(segment.SegmentNumber): name(segment) for segment in header.SegmentSequence}


def _with_side(name: str, description: Header, kinds: list[Header]) -> str:
    """Both kidneys may be named `Kidney`, with the side in a code that modifies their kind.

    An anatomic region's side counts only if the structure is that region. A tumour in the left kidney stays a tumour.
    """
    modifiers = [
        m for kind in (*kinds, description) for m in items_in(kind, "SegmentedPropertyTypeModifierCodeSequence")
    ]
    for region in items_in(description, "AnatomicRegionSequence"):
        if _tidy(region.get("CodeMeaning")).casefold() == name.casefold():
            modifiers += items_in(region, "AnatomicRegionModifierSequence")
    sides = {SIDES.get(str(code.get("CodeValue")), _tidy(code.get("CodeMeaning")).lower()) for code in modifiers}
    if len(sides := sides & {"left", "right"}) != 1:
        return name
    side, words = sides.pop(), {word.lower() for word in re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])", name)}
    return name if words & {side, side[0], side[0] + "t"} else f"{side} {name}"


def _frames(file: Header, path: Path) -> dict[int, list[Drawing]]:
    check_size((file.Columns, file.Rows), path)
    origins, directions, spacings = (
        numbers_of_frames(file, keyword, length)
        for keyword, length in (("ImagePositionPatient", 3), ("ImageOrientationPatient", 6), ("PixelSpacing", 2))
    )
    if origins is None or directions is None or spacings is None:
        raise UserError(f"{path}: its frames do not say where they lie. Export the label as NIfTI, or as pictures.")
    stored, kind = _frame_reader(file, path), file.get("SegmentationType")
    half = int(file.get("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 0

    def inside(index: int, number: int) -> np.ndarray:
        return np.asarray(number == stored(index).T if kind == "LABELMAP" else half < stored(index).T)

    drawings: dict[int, list[Drawing]] = {number: [] for number in _segments(file) if number}
    background, has_traces = {0, file.get("PixelPaddingValue")}, False
    for index, own in enumerate(of_frames(file, "ReferencedSegmentNumber")):
        # PixelSpacing gives the step between rows first, and the orientation that along a row.
        sides = directions[index].reshape(2, 3) * spacings[index, ::-1, None]
        points = (origins[index] + [np.zeros(3), *sides]) @ LPS_TO_RAS[:3, :3]
        pixels = stored(index)
        has_traces |= bool(pixels.any())
        numbers = {*np.unique(pixels).tolist()} - background if kind == "LABELMAP" else [own] * int(pixels.max() > half)
        for number in numbers:
            if number not in drawings:
                raise UserError(f"{path}: draws a segment {number} that it does not describe. Export it again.")
            drawings[number].append(Drawing(points, partial(inside, index, number)))
    if half and has_traces and not any(drawings.values()):
        raise UserError(f"{path}: is fractional, and no voxel is over half of its maximum. Export it as binary.")
    return drawings


def _frame_reader(file: Header, path: Path) -> Callable[[int], np.ndarray]:
    """Gives a frame's stored values, indexed (row, column)."""
    shape, count, syntax = (file.Rows, file.Columns), frame_count(file), file.file_meta.get("TransferSyntaxUID")
    size = shape[0] * shape[1]
    if "PixelData" not in file:
        raise EOFError("pixels are missing")
    if file.BitsAllocated == 1 and not (syntax and syntax.is_compressed):
        packed = np.frombuffer(file.PixelData, np.uint8)
        if 8 * len(packed) < count * size:
            raise EOFError("pixels are missing")

        # pydicom 2 unpacks only all frames at once, which takes gigabytes for a hundred structures.
        def unpacked(index: int) -> np.ndarray:
            byte, bit = divmod(index * size, 8)  # frames follow each other without padding
            return np.unpackbits(packed[byte:][: size // 8 + 2], bitorder="little")[bit:][:size].reshape(shape)

        return unpacked
    check_size((*shape, count), path)
    try:
        frames = file.pixel_array.reshape(count, *shape)
    except RuntimeError as error:
        raise UserError(f"{path}: its {syntax.name} frames cannot be decoded. Export it uncompressed.") from error
    return lambda index: frames[index]


def _regions(header: Header, path: Path) -> list[tuple[str, list[Header]]]:
    """Each region's name and closed contours, without the regions that are only points or lines, like an isocentre."""
    contours: dict[int, list[Header]] = {}
    for item in header.ROIContourSequence:
        contours.setdefault(int(item.ReferencedROINumber), []).extend(items_in(item, "ContourSequence"))
    described = {item.get("ReferencedROINumber"): item for item in items_in(header, "RTROIObservationsSequence")}
    regions, with_open = [], []
    for region in header.StructureSetROISequence:
        name, own = _tidy(region.get("ROIName")) or f"region {region.ROINumber}", contours.get(region.ROINumber, [])
        if description := described.get(region.ROINumber):
            name = _with_side(name, description, items_in(description, "RTROIIdentificationCodeSequence"))
        closed = [contour for contour in own if contour.ContourGeometricType in CLOSED]
        with_open += [repr(name)] * (len(closed) < len(own))
        regions += [(name, closed)] * bool(closed or not own)
    if with_open:
        warn_once(f"{path}: the points and open lines of {', '.join(with_open)} enclose nothing, and are left out.")
    return regions


def _contours(items: list[Header]) -> list[Drawing]:
    drawings = []
    for item in items:
        # The bytes, since pydicom would make an object of each of a million numbers.
        text = item.get_item("ContourData").value
        numbers = np.array(text.strip(b"\0 ").split(b"\\") if isinstance(text, bytes) and text else text or (), float)
        if not np.isfinite(numbers).all() or numbers.size != 3 * int(item.NumberOfContourPoints):
            raise EOFError("a contour lacks some of its points")
        drawings.append(Drawing(numbers.reshape(-1, 3) @ LPS_TO_RAS[:3, :3], xor=item.ContourGeometricType == XOR))
    return [drawing for drawing in drawings if len(drawing.points)]
