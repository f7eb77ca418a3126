"""The values of DICOM frames. pydicom and SimpleITK decode them, and we apply what the header declares."""

from __future__ import annotations

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import ExplicitVRBigEndian, ImplicitVRLittleEndian
from scipy import ndimage

from scanbridge.common.errors import UserError, reading
from scanbridge.io.dicom.headers import DAMAGE, Header, frame_count, modality_of, of_frames
from scanbridge.io.values import darkened, unwrapped

# All that decoding needs.
PIXEL_TAGS = (
    *("SOPClassUID", "SOPInstanceUID", "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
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
    if (header.get("SamplesPerPixel") or 1) > 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise UserError(f"{file}: holds several values a voxel. Save one grey volume, or colour pictures as PNG.")
    with reading(file, (*DAMAGE, AttributeError)), warnings.catch_warnings(action="ignore"):  # they would quote tags
        slopes = [float(slope or 1) for slope in of_frames(header, "RescaleSlope")]
        intercepts = [float(intercept or 0) for intercept in of_frames(header, "RescaleIntercept")]
        syntax = header.file_meta.get("TransferSyntaxUID")
        if syntax and syntax.is_compressed:
            stored = _decompressed(file, {*slopes} == {1} and not any(intercepts) and not _is_inverted(header))
        else:
            stored = _uncompressed(file)
        planes = stored.reshape(-1, header.Rows, header.Columns)[: frame_count(header)]
        frames = enumerate(zip(planes, slopes, intercepts, strict=True))
        return [Frame(plane.T, slope, intercept, header, file, place) for place, (plane, slope, intercept) in frames]


def _pixels_alone(file: Path) -> pydicom.FileDataset:
    pixels = pydicom.dcmread(file, force=True, specific_tags=list(PIXEL_TAGS))
    if "PixelData" not in pixels:
        raise EOFError("pixels are missing")
    pixels.SamplesPerPixel, pixels.PhotometricInterpretation = 1, "MONOCHROME2"
    return pixels


def _uncompressed(file: Path) -> np.ndarray:
    pixels = _pixels_alone(file)
    if not pixels.file_meta.get("TransferSyntaxUID"):  # a file without a preamble
        pixels.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if pixels.read_little_endian else ExplicitVRBigEndian
        )
    pixels.BitsStored = min(pixels.get("BitsStored") or pixels.BitsAllocated, pixels.BitsAllocated)
    pixels.NumberOfFrames, pixels.PixelRepresentation = frame_count(pixels), pixels.get("PixelRepresentation") or 0
    unused = pixels.BitsAllocated - pixels.BitsStored  # they may hold an overlay, and pydicom 2 leaves them in
    return np.asarray(pixels.pixel_array << unused >> unused)


def _decompressed(file: Path, is_plain: bool) -> np.ndarray:
    """By SimpleITK, since pydicom needs further packages for lossless JPEG and JPEG-LS.

    SimpleITK cannot be told to neither scale nor invert, so unless the file `is_plain` it gets a copy of the pixels.
    """
    if is_plain:
        with suppress(RuntimeError):  # it also refuses a geometry that it cannot use
            return sitk.GetArrayFromImage(sitk.ReadImage(str(file), imageIO="GDCMImageIO"))
    with tempfile.TemporaryDirectory() as folder:
        _pixels_alone(file).save_as(copy := Path(folder) / "pixels.dcm")
        return sitk.GetArrayFromImage(sitk.ReadImage(str(copy), imageIO="GDCMImageIO"))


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
