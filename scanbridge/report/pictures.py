"""One slice of a scan as a picture, with its structures tinted and outlined."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence

import nibabel as nib
import numpy as np
from PIL import Image, ImageColor
from skimage.segmentation import find_boundaries

from scanbridge.io.scan import COLOURS, Scan
from scanbridge.planning.contract import Plane, turn_into
from scanbridge.planning.plan import DomainPlan

SIDE = 320  # pixels along a picture's longer side
FILL = 0.3  # opacity of a structure's inside
COLOUR_LEFT = 0.25  # of a photograph's own under a mask, since red vessels would vanish on a red retina
HATCH_STEP, HATCH_GREY = 6, 160  # pixels between the lines over ignored voxels, and their brightness
SAMPLES = 128  # along an axis, where a look at every voxel would be slow
BSCAN_EXTENT = (4, 3)  # B-scans are not shown to scale, but stretched as usual

Window = tuple[float, float]


def in_slices(scan: Scan, plane: Plane | None) -> Scan:
    """A scan indexed (channel, slice, row, column)."""
    turn = turn_into(plane, scan.affine)
    affine = scan.affine @ nib.orientations.inv_ornt_aff(turn, scan.shape)
    voxels = nib.orientations.apply_orientation(np.moveaxis(scan.voxels, 0, -1), turn)
    return Scan(np.moveaxis(voxels, -1, 0), affine, channels=scan.channels)


def fullest_slice(*masks: np.ndarray) -> int:
    """The slice that shows most of all the masks' structures, or the middle one if they are empty."""
    shares = [np.sqrt(areas / areas.max()) for mask in masks for areas in _areas(mask)]
    return int(np.sum(shares, axis=0).argmax()) if shares else len(masks[0]) // 2


def _areas(mask: np.ndarray) -> list[np.ndarray]:
    """For each structure, a measure of its area in every slice."""
    sample = mask[:, :: math.ceil(mask.shape[1] / SAMPLES), :: math.ceil(mask.shape[2] / SAMPLES)]
    sample = sample if sample.max() > 0 or mask.max() <= 0 else mask
    places = np.nonzero(sample > 0)
    classes = sample[places]
    return [np.bincount(places[0][classes == number], minlength=len(mask)) for number in np.unique(classes)]


def shown_channels(image: Scan) -> range:
    """Those that get a picture each. Red, green and blue make one together."""
    return range(1 if image.channels == COLOURS else len(image.voxels))


def bands_of(image: Scan, channel: int) -> np.ndarray:
    """The channel or the three colours that make one picture."""
    return image.voxels if image.channels == COLOURS else image.voxels[channel : channel + 1]


def window_of(bands: np.ndarray) -> Window:
    """Of the whole scan, so that a slice of nothing but noise stays dark."""
    sample = bands[:, *(slice(None, None, math.ceil(2 * size / SAMPLES)) for size in bands.shape[1:])]
    low, high = np.percentile(sample, [0.5, 99.5])
    return float(low), float(high)


def fitted(extent: Sequence[float], box: Sequence[int]) -> tuple[int, int]:
    """The largest size in pixels with these proportions. All are width and height."""
    scale = min(room / length for room, length in zip(box, extent, strict=True))
    return max(1, round(extent[0] * scale)), max(1, round(extent[1] * scale))


def paint(
    bands: np.ndarray, window: Window, size: tuple[int, int], mask: np.ndarray | None, colours: Sequence[str]
) -> Image.Image:
    """`bands` are (1 or 3, row, column). `mask` numbers the structures from 1, in the order of `colours`.

    Where `mask` is negative, which a label marks to be ignored, the picture is hatched.
    """
    scaled = np.clip((bands.astype(np.float32) - window[0]) / ((window[1] - window[0]) or 1), 0, 1) * 255
    resized = [np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BILINEAR)) for band in scaled]
    picture = np.dstack(resized * (3 // len(resized)))
    if mask is not None:
        if len(bands) > 1:
            picture = COLOUR_LEFT * picture + (1 - COLOUR_LEFT) * picture.mean(axis=2, keepdims=True)
        classes = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(size, Image.Resampling.NEAREST))
        hatched = (classes < 0) & (np.indices(classes.shape).sum(axis=0) % HATCH_STEP == 0)
        picture[hatched] = HATCH_GREY
        if (inside := classes > 0).any():
            opacity = np.where(find_boundaries(classes, mode="inner")[inside], 1.0, FILL)[:, None]
            tints = np.array([ImageColor.getrgb(colour) for colour in colours])[classes[inside] - 1]
            picture[inside] = picture[inside] * (1 - opacity) + opacity * tints
    return Image.fromarray(picture.round().astype(np.uint8))


def overlay(
    image: Scan,
    domain: DomainPlan,
    index: int,
    mask: np.ndarray | None,
    to_scale: bool,
    channel: int = 0,
    colours: Sequence[str] = (),
) -> Image.Image:
    """One slice of a scan that is indexed (channel, slice, row, column), without any lettering."""
    bands = bands_of(image, channel)[:, index]
    window = domain.scalings[channel].window or window_of(bands)
    extent = (image.spacing[1:] * image.shape[1:])[::-1].tolist() if to_scale else BSCAN_EXTENT
    return paint(bands, window, fitted(extent, (SIDE, SIDE)), None if mask is None else mask[index], colours)


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture_url(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90, subsampling=0)
    return data_url(content.getvalue(), "jpeg")
