"""One reader for every format: voxels indexed (channel, x, y, z), and their affine to RAS millimetres."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from scanbridge.common.errors import UserError, reading
from scanbridge.common.wording import times
from scanbridge.io.channels import ONE_CHANNEL, ChannelChoice, in_words, names_of
from scanbridge.io.dicom.drawn_labels import drawn_values, read_drawn_label
from scanbridge.io.dicom.labels import dicom_label_at
from scanbridge.io.format_table import format_of
from scanbridge.io.formats import NIFTI, is_dicom, is_tiff_volume, suffix_of
from scanbridge.io.hounsfield import in_hounsfield_units
from scanbridge.io.label_grids import on_grid_of
from scanbridge.io.one_hot import from_one_hot
from scanbridge.io.pictures.slice_masks import pictures_in, stacked
from scanbridge.io.scan import COLOURS, IN_MEMORY, Content, Scan, TimePointsError, checked
from scanbridge.io.values import unwrapped, without_missing
from scanbridge.io.volumes.itk_headers import declared_units
from scanbridge.io.volumes.nifti import nifti_header, placements

Source = Path | Scan

MOST_LABEL_VALUE = 65535
# Into how many steps a writer divides the range of float labels, to store them as integers with a scale.
STORED_STEPS = (127, 255, 32767, 65535)
# What nibabel, Pillow and SimpleITK raise for a damaged file.
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    SyntaxError,
    zlib.error,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
)


def read_scan(path: Path, is_label: bool = False, channels: int = 1) -> Scan:
    """Read a scan file, or a DICOM series by its folder or a file. A picture is one slice, with a spacing of 1."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    with reading(path, DAMAGE):
        return checked(format_of(path).read(path, Content(is_label, channels)), path)


def read_image(
    source: Source | Sequence[Source], names: Sequence[str] = (), choice: ChannelChoice | None = ONE_CHANNEL
) -> Scan:
    """Read intensities as float32. Voxels without a value become the darkest, like air.

    Args:
        source: one scan, or one for each channel.
        names: of its channels, where its folder declares them.
        choice: the channels to keep. None keeps all.
    """
    first, *others = [source] if isinstance(source, Path | Scan) else source
    path = _path_of(first)
    if others:
        scan = read_image(first)
        scan = _joined([scan, *(_aligned(read_image(other), scan, _path_of(other), path) for other in others)])
    else:
        scan = first if isinstance(first, Scan) else read_scan(first, channels=len(names) or 1)
    if names and not scan.channels:  # colours have their own
        if len(names) != len(scan.voxels):
            raise UserError(
                f"{path}: has {in_words(names_of(scan))}, and its dataset.json names {in_words(names)}. "
                "Add the missing ones, as in case_0000 and case_0001, or correct that file."
            )
        scan = replace(scan, channels=tuple(names))
    scan = choice.pick(scan, path) if choice else scan
    return scan if others else _intensities(scan, path)


def _path_of(source: Source) -> Path:
    return IN_MEMORY if isinstance(source, Scan) else source


def _aligned(channel: Scan, first: Scan, path: Path, first_path: Path) -> Scan:
    try:
        return on_grid_of(first, channel, path)
    except UserError as error:
        cause = "lies elsewhere than" if channel.shape == first.shape else f"has {times(channel.shape)} voxels, unlike"
        raise UserError(
            f"{path}: {cause} its case's first channel, {first_path.name}. Register and resample it to that grid."
        ) from error


def _joined(channels: Sequence[Scan]) -> Scan:
    """Scans of one channel each, on one grid, as one."""
    first, modalities = channels[0], {channel.modality for channel in channels}
    return replace(
        first,
        voxels=np.concatenate([channel.voxels for channel in channels]),
        stored_as=np.result_type(*(channel.stored_as for channel in channels)),
        warning=next(filter(None, (channel.warning for channel in channels)), None),
        modality=first.modality if len(modalities) == 1 else None,
        channels=(),
    )


def _intensities(scan: Scan, path: Path) -> Scan:
    channels = []
    for volume in scan.voxels:
        stored = without_missing(volume)
        stored = stored if scan.is_picture else unwrapped(stored, path)
        channels.append(replace(scan, voxels=stored.astype(np.float32, copy=False)[None], stored_as=stored.dtype))
    is_flat = [channel.voxels.min() == channel.voxels.max() for channel in channels]
    if all(is_flat) or (any(is_flat) and scan.channels != COLOURS):  # a stain may well have no blue
        which = f" of its channel {names_of(scan)[is_flat.index(True)]}" * (not all(is_flat))
        raise UserError(f"{path}: every voxel{which} has the same value. Export the scan again, or remove it.")
    channels = [in_hounsfield_units(channel) for channel in channels]
    return channels[0] if len(channels) == 1 else replace(_joined(channels), channels=scan.channels)


def read_label(path: Path, image: Scan | None = None) -> Scan:
    """Read whole label values. With `image`, they come back on its grid, which must be the same in space.

    A label may also be a SEG, an RTSTRUCT, or a folder with a picture for each slice. These have no grid of their own,
    so without `image` the result only tells which values they hold.
    """
    layers = 0
    if file := dicom_label_at(path):
        if image is None:
            return _listed(drawn_values(file))
        voxels = read_drawn_label(file, image)
    elif files := pictures_in(path):
        masks = [_read_values(file).volume[..., 0] for file in files]
        if image is None:
            return _listed({value for mask in masks for value in np.unique(mask).tolist()})
        voxels = stacked(masks, files, image, path)
    elif image is not None and is_tiff_volume(path):
        pages = _read_values(path)
        voxels, layers = stacked(list(np.moveaxis(pages.volume, -1, 0)), (), image, path), pages.layers
    else:
        return _read_values(path) if image is None else on_grid_of(image, _read_values(path), path)
    voxels = voxels.astype(np.int32, copy=False)
    return Scan.of_volume(voxels, image.affine, other_affines=image.other_affines, layers=layers)


def _listed(values: Iterable[int]) -> Scan:
    return Scan.of_volume(np.array(sorted({0, *values}), np.int32).reshape(-1, 1, 1), np.eye(4))


def _read_values(path: Path) -> Scan:
    try:
        scan = read_scan(path, is_label=True)
    except TimePointsError as error:  # in a label, the content tells what a fourth axis is
        scan = read_scan(path, is_label=True, channels=error.count)
    voxels = _whole_numbers(scan.voxels, path) if scan.voxels.dtype.kind == "f" else scan.voxels
    if not 0 <= voxels.min() <= (largest := voxels.max()) <= MOST_LABEL_VALUE:
        raise UserError(
            f"{path}: has values outside 0 to {MOST_LABEL_VALUE}, so it is no label map. "
            'If they mark voxels to ignore, store those as 255, and name that value "ignore" in dataset.json.'
        )
    layers = 0
    if len(voxels) > 1:
        voxels, layers = from_one_hot(voxels, path)
        largest = layers
    voxels = voxels.astype(np.uint8 if largest < 256 else np.int32, copy=False)
    return Scan(voxels, scan.affine, other_affines=scan.other_affines, layers=layers)


def read_mask(path: Path, image: Path, channels: int = 1) -> Scan:
    """Read a mask of `image` so that it pairs with that image's label, whichever of its placements each follows."""
    is_ambiguous = False
    with suppress(UserError, *DAMAGE):  # scoring needs no image
        loses_unit = {*declared_units(image)} != {"mm"}  # programs that are built on ITK leave it out of a mask
        is_ambiguous = loses_unit or (suffix_of(image) in NIFTI and len(placements(nifti_header(image))) > 1)
    has_no_grid = is_dicom(path) or is_tiff_volume(path)
    return read_label(path, read_scan(image, channels=channels) if is_ambiguous or has_no_grid else None)


def _whole_numbers(voxels: np.ndarray, path: Path) -> np.ndarray:
    rounded: np.ndarray = np.rint(voxels)
    if np.allclose(rounded, voxels, atol=0.01, rtol=0):
        return rounded
    values = np.unique(voxels).astype(np.float64)
    whole = np.rint(values)
    if len(values) > 1 and np.isfinite(values).all() and len(np.unique(whole)) == len(values):
        spans = (values - values[0]) / np.ptp(values)
        fitting = (n for n in STORED_STEPS if np.allclose(spans * n, np.rint(spans * n), atol=0.02, rtol=0))
        step = np.ptp(values) / next(fitting, np.inf)
        if step < 1 and np.abs(values - whole).max() <= step / 2 + 1e-3:
            return rounded
        if step >= 1:
            raise UserError(
                f"{path}: its values were scaled to fit a byte, which has changed them. Save the originals as uint16."
            )
    raise UserError(
        f"{path}: holds fractions, so it is no label map, but interpolated or probabilities. "
        "Resample the original labels by nearest neighbour, or save the likeliest structure of each voxel."
    )
