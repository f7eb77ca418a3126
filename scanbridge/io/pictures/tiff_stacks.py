"""A TIFF of several pages as a volume. ImageJ's and OME's descriptions give its axes and its voxel size."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image, ImageSequence

from scanbridge.common.errors import UserError
from scanbridge.io.formats import tiff_axes
from scanbridge.io.pictures.files import from_pixels, read_picture, write_picture
from scanbridge.io.pictures.mask_colours import mask_values
from scanbridge.io.scan import BEST_COMPRESSION, LPS_TO_RAS, Content, Scan, check_size, unoriented, unsized
from scanbridge.io.units import MILLIMETRES, unit_symbol


def read_tiff(path: Path, content: Content) -> Scan:
    _require_whole(path)
    if set(tiff_axes(path)) <= set("YXS"):
        return read_picture(path, content)
    with tifffile.TiffFile(path) as tiff:
        pixels, sizes, page = _pixels(tiff, path), _voxel_sizes(tiff), tiff.pages.first
        is_lossy, is_inverted = (
            "JPEG" in tifffile.COMPRESSION(page.compression).name,
            page.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
        )
        is_colour = page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
    depth, rows, columns, _ = pixels.shape
    tall = pixels.reshape(depth * rows, columns, -1)  # one picture, so that all pages are treated alike
    tall = tall.astype(np.uint8) * 255 if tall.dtype == bool else tall
    if content.is_label and (is_colour or tall.shape[2] == 1):
        scan = Scan(mask_values(tall[..., :3], is_lossy, path).T[None, ..., None], np.eye(4))
    elif is_colour:
        scan = from_pixels(tall[..., :3])
    else:
        scan = Scan((tall.max() - tall if is_inverted else tall).T[..., None], np.eye(4))
    voxels = scan.voxels.reshape(-1, columns, depth, rows).swapaxes(2, 3)
    if depth == 1:  # its pages are channels
        return replace(scan, voxels=voxels, is_picture=True)
    affine = LPS_TO_RAS @ np.diag([*(size or 1.0 for size in sizes), 1.0])
    scan = replace(scan, voxels=voxels, affine=affine, is_picture=False)
    return unoriented(unsized(scan, (axis for axis, size in enumerate(sizes) if not size)))


def _require_whole(path: Path) -> None:
    """Of a file that is cut short, tifffile gives the pages that are left."""
    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:  # Pillow may know it as another format
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        size = tiff.tiff.offsetsize
        is_last = tiff.filehandle.read(size) == bytes(size)
        if not is_last or (tiff.is_imagej and tiff.series[0].kind == "generic"):
            raise EOFError("pages are missing")


def _pixels(tiff: tifffile.TiffFile, path: Path) -> np.ndarray:
    """Indexed slice, row, column and channel."""
    first = tiff.series[0]
    # Pages that were appended one at a time are a series each.
    parts = [series for series in tiff.series if not series.keyframe.is_reduced]
    if len(parts) > 1 and any(part.shape != first.keyframe.shape for part in parts):
        raise UserError(f"{path}: holds several stacks, or pages of different sizes. Save each in a file of its own.")
    axes, shape = "I" + first.axes, (len(parts), *first.shape)
    check_size(shape, path)
    if math.prod(shape) > BEST_COMPRESSION * 8 * path.stat().st_size:
        raise EOFError("its pages are missing")
    across = [axis for axis, size in zip(axes, shape, strict=True) if axis not in "YXCS" and size > 1]
    if "T" in across or len(across) > 1:
        raise UserError(
            f"{path}: holds time points, or more than one stack of slices. Save the one to segment as a stack. "
            "If its frames are slices, say so under Image > Properties in ImageJ."
        )
    if first.keyframe.compression in tifffile.TIFF.DECOMPRESSORS:
        pixels = np.stack([part.asarray() for part in parts])
    else:  # tifffile needs another package for LZW and JPEG
        with Image.open(path) as file:
            pixels = np.stack([np.asarray(page) for page in ImageSequence.Iterator(file)]).reshape(shape)
    order = sorted(range(len(axes)), key=lambda index: "YXCS".find(axes[index]))
    channels = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis in "CS")
    return pixels.transpose(order).reshape(-1, shape[axes.index("Y")], shape[axes.index("X")], channels)


def _voxel_sizes(tiff: tifffile.TiffFile) -> list[float]:
    """In millimetres along x, y and z, or 0 where unknown. A plain TIFF's dots per inch are meant for a printer."""
    given: list[tuple[str | float, str]]
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        fields = {} if pixels is None else pixels.attrib
        given = [(fields.get(f"PhysicalSize{axis}", 0), fields.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]
    else:
        fields = tiff.imagej_metadata or {}
        # ImageJ leaves out a spacing of 1, and the units that are the same as that along x.
        steps = [*(1 / dots if dots else 0 for dots in tiff.pages.first.resolution), fields.get("spacing", 1)]
        units = [fields.get(key, fields.get("unit", "")) for key in ("unit", "yunit", "zunit")]
        given = list(zip(steps, units, strict=True))
    return [abs(float(size)) * MILLIMETRES.get(unit_symbol(str(unit)) or "", 0) for size, unit in given]


def write_tiff(scan: Scan, like: Path, path: Path, fields: Mapping[str, str]) -> None:
    """A volume gets a page for each slice, and the voxel size that `like` declares."""
    if scan.shape[2] == 1:
        write_picture(scan, like, path, fields)
        return
    with tifffile.TiffFile(like) as tiff:
        x, y, z = _voxel_sizes(tiff)
    # OME's description, unlike ImageJ's, allows every data type. tifffile's own UUID would name this computer.
    metadata: dict[str, object] = {"axes": "ZYX", "UUID": "urn:uuid:00000000-0000-0000-0000-000000000000"}
    for axis, size in {"X": x, "Y": y, "Z": z}.items():
        metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": "mm"} if size else {}
    tifffile.imwrite(path, scan.volume.T, ome=True, photometric="minisblack", compression="zlib", metadata=metadata)
