"""The values of DICOM frames. SimpleITK decodes any compression, and we apply what the header declares."""

from __future__ import annotations

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import UID
from scipy import ndimage

from scanbridge.common.errors import UserError, reading
from scanbridge.io.dicom.headers import DAMAGE, Header, frame_count, modality_of, of_frames
from scanbridge.io.scan import from_itk
from scanbridge.io.values import darkened, unwrapped

# All that decoding needs.
PIXEL_TAGS = (
    *("SOPClassUID", "SOPInstanceUID", "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
    *("PhotometricInterpretation", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)
BONE = 500  # HU


class Frame(NamedTuple):
    """`stored` is indexed (x, y), and holds the file's own numbers."""

    stored: np.ndarray
    slope: float
    intercept: float
    header: Header
    file: Path
    place: int  # among its file's frames

    def shows_the_same_as(self, other: Frame) -> bool:
        same_scale = (self.slope, self.intercept) == (other.slope, other.intercept)
        return same_scale and np.array_equal(self.stored, other.stored)


def read_frames(file: Path, header: Header) -> list[Frame]:
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise UserError(f"{file}: is a mosaic of slices. Convert the series to NIfTI, with dcm2niix for example.")
    with reading(file, DAMAGE):
        whole = header.Rows * header.Columns * frame_count(header) * header.BitsAllocated // 8
        syntax = UID(str(header.file_meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)))
        if not (syntax.is_compressed or syntax.is_deflated) and _bytes_after_header(file) < whole:
            raise EOFError("pixels are missing")
        slopes = [float(slope or 1) for slope in of_frames(header, "RescaleSlope")]
        intercepts = [float(intercept or 0) for intercept in of_frames(header, "RescaleIntercept")]
        is_scaled = {*slopes} != {1} or any(intercepts)
        stored = None
        # GDCM inverts before it rescales, and which functional groups it heeds depends on the class of the file.
        if not _is_inverted(header) and (not is_scaled or _has_plain_scale(header)):
            with suppress(RuntimeError):  # ITK also refuses a geometry that it cannot use
                stored = _decoded(file, file)
        if stored is None:
            stored = _decoded_without_scale(file)
        elif is_scaled:
            stored = np.rint((stored - intercepts[0]) / slopes[0]).astype(_stored_type(header))
        frames = enumerate(zip(stored.T, slopes, intercepts, strict=True))
        return [Frame(plane.T, slope, intercept, header, file, place) for place, (plane, slope, intercept) in frames]


def _has_plain_scale(header: Header) -> bool:
    """Whether it is a classic CT slice, whose scale GDCM is sure to apply, so that it can be undone without a copy."""
    is_classic = header.get("SOPClassUID") == pydicom.uid.CTImageStorage and frame_count(header) == 1
    return is_classic and bool(header.get("RescaleSlope")) and header.get("RescaleIntercept") is not None


def _bytes_after_header(file: Path) -> int:
    """GDCM would fill a file that is cut short with zeros."""
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        return file.stat().st_size - stream.tell() - 8  # the pixel data's own tag and length


def _decoded(file: Path, named: Path) -> np.ndarray:
    scan = from_itk(sitk.ReadImage(str(file), imageIO="GDCMImageIO"), named)
    if len(scan.voxels) > 1:
        raise UserError(f"{named}: holds several values a voxel. Save one grey volume, or colour pictures as PNG.")
    return scan.volume


def _decoded_without_scale(file: Path) -> np.ndarray:
    """Through a copy that has the pixels alone, since SimpleITK cannot be told to leave them as they are."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        copy = pydicom.dcmread(file, force=True, specific_tags=list(PIXEL_TAGS))
        if "PixelData" not in copy:
            raise EOFError("pixels are missing")
        if _is_inverted(copy):
            copy.PhotometricInterpretation = "MONOCHROME2"
        copy.save_as(Path(folder) / "pixels.dcm")
        return _decoded(Path(folder) / "pixels.dcm", file)


def _stored_type(header: Header) -> np.dtype:
    return np.dtype(f"{'i' if header.get('PixelRepresentation') else 'u'}{-(-header.BitsAllocated // 8)}")


def _is_inverted(header: Header) -> bool:
    return bool(header.get("PhotometricInterpretation") == "MONOCHROME1")


def intensities(frames: list[Frame], path: Path) -> np.ndarray:
    """The frames as a volume in the scanner's units, in which more is brighter and padding is the darkest."""
    header = frames[0].header
    stored = np.stack([frame.stored.T for frame in frames]).T
    padding = _padding(stored, frames)
    stored = unwrapped(stored if padding is None else darkened(stored, padding), path)
    voxels = _rescaled(stored, frames)
    if _is_inverted(header):
        voxels = _upright(stored, voxels, frames, np.zeros(stored.shape, bool) if padding is None else padding)
    return voxels if padding is None else darkened(voxels, padding)


def _rescaled(stored: np.ndarray, frames: list[Frame]) -> np.ndarray:
    if tables := frames[0].header.get("ModalityLUTSequence"):
        _, first, _ = tables[0].LUTDescriptor
        data = tables[0].LUTData
        table = np.frombuffer(data, "<u2") if isinstance(data, bytes) else np.array(data, np.uint16)
        return np.asarray(table.take(stored.astype(np.int32) - first, mode="clip"))
    scales = np.array([(frame.slope, frame.intercept) for frame in frames])
    if (scales == (1, 0)).all():
        return stored
    kind: type = np.float32
    if (scales % 1 == 0).all():
        reach = np.abs(scales @ [[float(stored.min()), float(stored.max())], [1, 1]]).max()
        kind = np.int16 if reach < 2**15 else np.int32 if reach < 2**31 else kind
    voxels: np.ndarray = np.empty(stored.shape, kind, order="F")
    for index, (slope, intercept) in enumerate(scales):
        voxels[..., index] = stored[..., index].astype(np.float64) * slope + intercept
    return voxels


def _upright(stored: np.ndarray, voxels: np.ndarray, frames: list[Frame], padding: np.ndarray) -> np.ndarray:
    """MONOCHROME1 shows the lowest value as white."""
    header = frames[0].header
    is_signed = stored.dtype.kind == "i"
    mirrored = ~stored if is_signed else stored.dtype.type(2 ** (header.get("BitsStored") or 16) - 1) - stored
    if modality_of(header) == "CT":
        # Hounsfield units do not depend on how they are shown, unless an exporter has made the air around into bone.
        around = voxels[[0, -1]][~padding[[0, -1]]]
        return _rescaled(mirrored, frames) if around.size and np.median(around) > BONE else voxels
    if voxels is stored and not is_signed:
        return np.asarray(mirrored)
    return np.asarray(np.float32(voxels[~padding].max(initial=voxels.min())) - voxels.astype(np.float32))


def _padding(stored: np.ndarray, frames: list[Frame]) -> np.ndarray | None:
    """Where the scanner measured nothing, as outside a CT's circle. None if there is nothing to replace."""
    ranges = [_padding_range(frame.header) for frame in frames]
    if not any(ranges):
        return None
    padding = np.zeros(stored.shape, bool, order="F")
    for index, limits in enumerate(ranges):
        if limits:
            padding[..., index] = (stored[..., index] >= limits[0]) & (stored[..., index] <= limits[1])
    if not padding.any() or padding.all():
        return None
    marks, measured = stored[padding], stored[~padding]
    if not marks.any() and measured.min() > 0 and not _is_inverted(frames[0].header):
        return None  # zero is as dark as it can be
    if measured.min() < marks.min() and marks.max() < measured.max():
        # Tissue has this value too, so only what touches the edge is padding.
        for plane in padding.T:
            pieces = ndimage.label(np.pad(plane, 1, constant_values=True))[0]
            plane &= pieces[1:-1, 1:-1] == pieces[0, 0]
    return padding


def _padding_range(header: Header) -> tuple[int, int] | None:
    def as_stored(value: int | bytes) -> int:
        """Exporters often give these tags another signedness than the pixels'."""
        number = (int.from_bytes(value, "little") if isinstance(value, bytes) else value) % 2**16
        return number - 2**16 if header.get("PixelRepresentation") and number >= 2**15 else number

    value, limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    if value is None:
        return None
    ends = as_stored(value), as_stored(value if limit is None else limit)
    return min(ends), max(ends)
