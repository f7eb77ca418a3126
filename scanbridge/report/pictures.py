"""The report's pictures, as data URLs. They hold no text of the user's, which Matplotlib might read as formulas."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping, Sequence

import nibabel as nib
import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure
from PIL import Image
from skimage.segmentation import find_boundaries

from scanbridge.io.scan import COLOURS, Scan
from scanbridge.planning.plan import DomainPlan, Geometry

SIDE = 320  # pixels along a picture's longer side
PREVIEW_SLICES = 8
FILL = 0.3  # opacity of a structure's inside
COLOUR_LEFT = 0.25  # of a photograph's own under a mask, since red vessels would vanish on a red retina


def colour_of(channel: int) -> str:
    """Tableau's colours, without the grey that would vanish on a scan."""
    palette = [colormaps["tab10"](index) for index in (3, 2, 0, 1, 4, 9, 8, 6, 5)]
    return colors.to_hex(palette[(channel - 1) % len(palette)])


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def in_slices(scan: Scan, geometry: Geometry) -> Scan:
    """A scan indexed (channel, slice, row, column)."""
    turn = geometry.turn(scan.affine)
    affine = scan.affine @ nib.orientations.inv_ornt_aff(turn, scan.shape)
    voxels = nib.orientations.apply_orientation(np.moveaxis(scan.voxels, 0, -1), turn)
    return Scan(np.moveaxis(voxels, -1, 0), affine, channels=scan.channels)


def fullest_slice(mask: np.ndarray) -> int:
    """The slice that shows most of all structures, or the middle one of an empty mask."""
    areas = np.array([(mask == channel).sum(axis=(1, 2)) for channel in np.unique(mask) if channel])
    return int(np.sqrt(areas / areas.max(axis=1, keepdims=True)).sum(axis=0).argmax()) if areas.size else len(mask) // 2


def shown_channels(image: Scan) -> range:
    """Those that get a picture each. Red, green and blue make one together."""
    return range(1 if image.channels == COLOURS else len(image.voxels))


def overlay(
    image: Scan, domain: DomainPlan, index: int, mask: np.ndarray | None, to_scale: bool, channel: int = 0
) -> Image.Image:
    """One slice with its structures tinted and outlined. A B-scan is not shown `to_scale`, but stretched as usual."""
    bands = image.voxels[:, index] if image.channels == COLOURS else image.voxels[[channel], index]
    low, high = domain.scalings[channel].window or np.percentile(bands, [0.5, 99.5])
    extent = (image.spacing[1:] * image.shape[1:])[::-1] if to_scale else np.array([4, 3])
    width, height = np.maximum(1, np.round(SIDE * extent / extent.max())).astype(int).tolist()
    scaled = np.clip((bands - low) / ((high - low) or 1), 0, 1).astype(np.float32)
    resized = [np.asarray(Image.fromarray(band).resize((width, height), Image.Resampling.BILINEAR)) for band in scaled]
    picture = np.dstack(resized * (3 // len(resized)))
    if mask is not None:
        if len(bands) > 1:
            picture = COLOUR_LEFT * picture + (1 - COLOUR_LEFT) * picture.mean(axis=2, keepdims=True)
        classes = np.asarray(Image.fromarray(mask[index].copy()).resize((width, height), Image.Resampling.NEAREST))
        opacity = np.where(find_boundaries(classes, mode="inner"), 1.0, FILL)[..., None]
        for number in np.unique(classes[classes > 0]):
            tinted = picture * (1 - opacity) + opacity * colors.to_rgb(colour_of(int(number)))
            picture = np.where((classes == number)[..., None], tinted, picture)
    return Image.fromarray((255 * picture).round().astype(np.uint8))


def preview(image: Scan, domain: DomainPlan, mask: np.ndarray, to_scale: bool) -> Image.Image:
    """Slices spread over the mask's extent, or over an empty mask's scan, in rows. Channels follow each other."""
    filled = np.flatnonzero(mask.any(axis=(1, 2))) if mask.any() else [0, len(mask) - 1]
    places = np.linspace(filled[0] - 0.5, filled[-1] + 0.5, 2 * PREVIEW_SLICES + 1)[1::2]
    indices = np.unique(places.round().astype(int))
    tiles = [overlay(image, domain, i, mask, to_scale, channel) for channel in shown_channels(image) for i in indices]
    width, height, columns = *tiles[0].size, min(len(tiles), PREVIEW_SLICES // 2)
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height))
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width, number // columns * height))
    return sheet


def picture_url(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90, subsampling=0)
    return _data_url(content.getvalue(), "jpeg")


def curves_url(curves: Mapping[str, Sequence[Sequence[float]]]) -> str:
    figure = Figure(figsize=(3.3 * len(curves), 2.3), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot(*np.transpose(points), color="#1f5f8b", marker="." if len(points) < 20 else None)
        axes.set(title=name.replace("_", " "), xlabel="step")
        axes.spines[["top", "right"]].set_visible(False)
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _data_url(content.getvalue(), "svg+xml")
