"""The structures of a SEG or an RTSTRUCT as a label map on their scan's grid."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError, warn_once
from scanbridge.io.dicom.contours import filled
from scanbridge.io.dicom.drawings import Drawing, drawings_in
from scanbridge.io.dicom.headers import read_header
from scanbridge.io.dicom.labels import frames_of_reference, referenced_series
from scanbridge.io.dicom.source_slices import in_voxels, nearest_slices, resampled, whole_pixels
from scanbridge.io.overlaps import merged
from scanbridge.io.scan import Scan

SAME_PLANE = 0.1  # slices
REACH = 0.51  # slices. A drawing counts for a slice that is no further away.
REMEDY = "Give it with the series that it was drawn on."


def drawn_values(path: Path) -> list[int]:
    return [value for value, drawings in drawings_in(path).items() if drawings]


def read_drawn_label(path: Path, image: Scan) -> np.ndarray:
    """Each slice takes a structure's nearest plane. `image` may be the series, or a conversion in any axis order."""
    is_own = _is_own_series(path, image)
    structures = {value: drawings for value, drawings in drawings_in(path).items() if drawings}
    if not structures:
        return np.zeros(image.shape, np.uint16)
    axis = _axis_across(image, [drawing for drawings in structures.values() for drawing in drawings], path)
    within = [other for other in range(3) if other != axis]
    shape = [image.shape[other] for other in within]
    depths = np.arange(image.shape[axis])
    if image.slices and axis == 2:
        depths = in_voxels(image, np.array([source.origin for source in image.slices]))[:, 2]
    places = {
        value: np.array([in_voxels(image, drawing.points)[:, axis].mean() for drawing in drawings])
        for value, drawings in structures.items()
    }
    _require_same_slices(np.concatenate(list(places.values())), depths, is_own, path)

    def mask(value: int) -> np.ndarray:
        slices = np.zeros((len(depths), *shape), bool)
        for index, depth in enumerate(depths):
            nearest = places[value][np.abs(places[value] - depth).argmin()]
            if abs(nearest - depth) <= REACH:
                chosen = [structures[value][n] for n in np.flatnonzero(np.abs(places[value] - nearest) < SAME_PLANE)]
                slices[index] = _pixels(
                    [d._replace(points=in_voxels(image, d.points)[:, within]) for d in chosen], shape
                )
        return slices

    voxels = merged(map(mask, structures))
    if not voxels.any():
        raise UserError(f"{path}: none of its structures covers a voxel of its scan. {REMEDY}")
    values = np.array([0, *structures], np.uint16)
    return np.moveaxis(values[voxels[nearest_slices(depths, image.shape[axis])]], 0, axis)


def _is_own_series(path: Path, image: Scan) -> bool:
    """Another series will do if it shares the patient's coordinates. Of a NIfTI file, that cannot be known."""
    if not image.slices:
        return False
    header, series, spaces = read_header(image.slices[0].file), referenced_series(path), frames_of_reference(path)
    if series == header.get("SeriesInstanceUID"):
        return True
    if spaces and header.get("FrameOfReferenceUID") not in (*spaces, None, ""):
        raise UserError(f"{path}: was drawn on another series than {image.slices[0].file.parent}. {REMEDY}")
    return False


def _axis_across(image: Scan, drawings: Sequence[Drawing], path: Path) -> int:
    """The grid's axis along which every drawing is flat."""
    extents = np.zeros(3)
    for drawing in drawings:
        scale = max(image.shape) if drawing.pixels else 1  # a frame's points span one pixel
        extents = np.maximum(extents, scale * np.ptp(in_voxels(image, drawing.points), axis=0))
    if extents.min() > REACH:
        raise UserError(f"{path}: was drawn in other planes than its scan's slices. {REMEDY}")
    return 2 if extents[2] <= REACH else int(extents.argmin())


def _require_same_slices(places: np.ndarray, depths: np.ndarray, is_own: bool, path: Path) -> None:
    distances = np.abs(np.unique(places.round(1))[:, None] - depths)
    if lost := int((distances.min(axis=1) > REACH).sum()):
        problem = f"{path}: its scan has no slice for {lost} of the {len(distances)} planes in which it was drawn."
        if not is_own:
            raise UserError(f"{problem} {REMEDY}")
        warn_once(f"{problem} They are left out. Check that the series is whole.")
    used = np.flatnonzero(distances.min(axis=0) <= REACH)
    if not is_own and len(used) > 2 and np.diff(used).min() > 1:
        raise UserError(f"{path}: was drawn on thicker slices than its scan's, and would come out striped. {REMEDY}")


def _pixels(drawings: Sequence[Drawing], shape: Sequence[int]) -> np.ndarray:
    """One slice's drawings, whose points are in its pixels by now."""
    contours = [drawing.points for drawing in drawings if not drawing.pixels]
    inside = filled(contours, shape, any(d.xor for d in drawings)) if contours else np.zeros(shape, bool)
    for points, pixels, _ in drawings:
        if pixels:
            start, sides = points[0], (points[1:] - points[0]).T
            if np.abs(sides - sides.round()).max() * max(shape) < 0.5 and np.abs(sides.round()).max() == 1:
                start, sides = whole_pixels(start), sides.round()  # the scan's own pixels, but for rounding
            inside |= resampled(pixels(), sides, start, shape)
    return inside
