"""PNG, TIFF, BMP, GIF and JPEG as one slice in grey or colour, turned as viewers show it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps

from scanbridge.common.errors import UserError
from scanbridge.io.channels import as_grey
from scanbridge.io.formats import PICTURES, suffix_of, visible_entries
from scanbridge.io.pictures.mask_colours import MOST_COLOURS, mask_values
from scanbridge.io.scan import COLOURS, Content, Scan

MOST_PIXELS = 2**26  # 8192 × 8192
# A grey picture that is stored in colour has JPEG's noise between its bands, and may have a coloured icon.
COLOUR_NOISE = 1 / 32  # of the brightest value
MOST_ICON = 0.02  # of the pixels
FEW_VALUES = 16  # A drawing has no more than these. A photograph or a soft brush has.
SAMPLED_PALETTES = 16  # files of a folder
PNG_KIND = slice(24, 26)  # the bytes that give its bit depth and colour type
DEEP_GREY_AND_ALPHA = bytes([16, 4])


def read_picture(path: Path, content: Content) -> Scan:
    too_large = UserError(f"{path}: claims more than the limit of {MOST_PIXELS:,} pixels. Crop or shrink it.")
    # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that is stored on its side.
    with path.open("rb") as stream:
        try:
            file = Image.open(stream)
        except Image.DecompressionBombError as error:
            raise too_large from error
        if math.prod(file.size) > MOST_PIXELS:
            raise too_large
        if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # a camera's JPEG with its own preview
            raise UserError(f"{path}: holds several pictures. Save them one a file, or as a TIFF or NIfTI volume.")
        if file.format == "PNG":  # decoding skips the checksums of the pixels, and verifying uses the file up
            file.verify()
            file = Image.open(stream)
        bands = _deep_bands(file, path) if _is_deep_colour(file, path) else _bands(file, content.is_label)
    colours, alpha = (bands[..., :-1], bands[..., -1]) if bands.shape[2] in (2, 4) else (bands, None)
    if content.is_label:
        if _is_indexed(file):
            _require_shared_palette(path)
        is_lossy = file.format in ("JPEG", "MPO") or "jpeg" in str(file.info.get("compression"))
        values = colours[..., 0] if _is_indexed(file) else mask_values(_drawing(colours, alpha), is_lossy, path)
        return Scan.of_volume(np.array(values).T[..., None], np.eye(4), is_picture=True)
    return from_pixels(colours)


def from_pixels(pixels: np.ndarray) -> Scan:
    """`pixels` is indexed row, column, band: grey, or red, green and blue."""
    scan = Scan(np.array(pixels).T[..., None], np.eye(4), is_picture=True)
    if pixels.shape[2] == 1:
        return scan
    some = pixels[:: 1 + len(pixels) // 256, :: 1 + len(pixels) // 256].astype(np.float32)
    is_grey = np.mean(np.ptp(some, axis=2) > COLOUR_NOISE * some.max()) <= MOST_ICON
    scan = replace(scan, channels=COLOURS)
    return as_grey(scan) if is_grey else scan


def write_picture(scan: Scan, like: Path, path: Path, fields: Mapping[str, str]) -> None:
    Image.fromarray(np.ascontiguousarray(scan.volume[..., 0].T)).save(path)


def _is_indexed(file: Image.Image) -> bool:
    """Whether it has a palette by choice. Every GIF has one, in whatever order its writer likes."""
    return file.mode == "P" and file.format != "GIF"


def _bands(file: Image.Image, is_label: bool) -> np.ndarray:
    """Indexed row, column, band: grey or RGB, and then any alpha."""
    picture, keeps_indices = ImageOps.exif_transpose(file), is_label and _is_indexed(file)
    assert picture is not None
    # A label's palette indices are its values, while an image's stand for colours.
    if len(picture.getbands()) > 1 or picture.mode == "1" or (picture.mode == "P" and not keeps_indices):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(picture))


def _is_deep_colour(file: Image.Image, path: Path) -> bool:
    """Whether it has several bands of 16 bits, of which Pillow would keep the upper 8."""
    if file.mode not in ("RGB", "RGBA", "LA"):
        return False
    if file.format == "TIFF":
        return bool(np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16)
    return file.format == "PNG" and _png_kind(path)[0] == 16


def _png_kind(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(PNG_KIND.stop)[PNG_KIND]


def _deep_bands(file: Image.Image, path: Path) -> np.ndarray:
    is_grey = file.format == "PNG" and _png_kind(path) == DEEP_GREY_AND_ALPHA
    if is_grey:  # SimpleITK has no such pixel type, but Pillow can hand over its four bytes as they are
        file.tile = [ImageFile._Tile(*tile)._replace(args="RGBA") for tile in file.tile]  # type: ignore[attr-defined]
    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    if is_grey:
        bands = np.asarray(file).view(">u2").astype(np.uint16)
    elif file.format == "TIFF" and orientation != 1:  # ITK knows more compressions, but would turn this into bytes
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            bands = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
    else:
        bands = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO=f"{file.format}ImageIO"))

    def upright(band: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(np.ascontiguousarray(band))
        picture.getexif()[ExifTags.Base.Orientation] = orientation
        return np.asarray(ImageOps.exif_transpose(picture))

    return np.dstack([upright(band) for band in np.moveaxis(bands, -1, 0)])


def _require_shared_palette(path: Path) -> None:
    """A palette's indices are the values, unless a program that shrinks files has given each one its own palette."""
    own = _palette(path)
    for other, theirs in _first_palettes(path.parent, path.parent.stat().st_mtime_ns).items():
        if any(theirs.get(index, colour) != colour for index, colour in own.items()) and _palette(other) == theirs:
            raise UserError(
                f"{path}: its palette gives a value another colour than that of {other.name} does. "
                "Save the masks as RGB if their colours tell the structures apart, or as grey if their values do."
            )


@functools.cache
def _first_palettes(folder: Path, time: int) -> dict[Path, dict[int, list[int]]]:
    """`time` is there to expire the memo."""
    files = [file for file in visible_entries(folder) if suffix_of(file) in PICTURES]
    return {file: _palette(file) for file in files[:SAMPLED_PALETTES]}


def _palette(path: Path) -> dict[int, list[int]]:
    """The colours that a mask with a palette uses, by index. Nothing for any other file."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), Image.open(path) as file:
        if _is_indexed(file) and math.prod(file.size) <= MOST_PIXELS:
            used, bands = np.flatnonzero(file.histogram()).tolist(), file.getpalette() or []
            return {index: bands[3 * index : 3 * index + 3] for index in used} if len(used) <= MOST_COLOURS else {}
    return {}


def _drawing(colours: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """A mask's bands without alpha. What is transparent is background, whatever its colour."""
    if alpha is None or alpha.min() == alpha.max():
        return colours
    is_soft = len(np.unique(alpha)) > FEW_VALUES
    shown = alpha > (alpha.max() / 2 if is_soft else 0)
    if _is_drawn_in(alpha, colours):
        return (shown * alpha.max() if is_soft else alpha)[..., None]
    return colours * shown[..., None] if colours[shown].any() else colours


def _is_drawn_in(alpha: np.ndarray, colours: np.ndarray) -> bool:
    """Whether alpha holds the mask: that of one plain brush on a transparent layer, or cut out of the photograph."""
    shown, hidden = colours[alpha > 0], colours[alpha == 0]
    if (shown != shown[0]).any():
        return len(np.unique(hidden)) > FEW_VALUES
    if np.ptp(shown[0]):  # a colour has a label value of its own
        return False
    # So has a grey, unless the brush is black or the whole layer has that grey.
    return bool((hidden == shown[0]).all()) or (not shown.any() and len(shown) < len(hidden))
