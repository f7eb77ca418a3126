"""Bringing a label onto its image's grid."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.wording import times
from scanbridge.io.dicom.stacks import is_sheared, straightened
from scanbridge.io.formats import SEGMENTS, suffix_of
from scanbridge.io.scan import Scan
from scanbridge.io.volumes.segments import uncropped

MOST_DRIFT = 0.5  # voxels


def on_grid_of(image: Scan, label: Scan, path: Path) -> Scan:
    """A header may place its voxels in two ways. The label fits if it does so by either, for either file."""
    pairs = list(itertools.product((image.affine, *image.other_affines), (label.affine, *label.other_affines)))
    if not label.other_affines:
        # Where sform and qform mirror each other it fits both, and was drawn on the one with its axis order.
        pairs.sort(key=lambda pair: nib.aff2axcodes(pair[0]) != nib.aff2axcodes(pair[1]))
    voxels = None
    for of_image, of_label in pairs if len(pairs) > 1 else ():
        with suppress(UserError, np.linalg.LinAlgError):
            voxels = _fitted(Scan(image.voxels, of_image), Scan(label.voxels, of_label), path)
            break
    if label.layers and sorted(label.shape) != sorted(image.shape):
        raise UserError(
            f"{path}: holds masks of {times(label.shape)} voxels, and its image has {times(image.shape)}. "
            "Put the structures along the last axis, or merge them into one label map."
        )
    voxels = _fitted(image, label, path) if voxels is None else voxels
    return replace(label, voxels=voxels[None], affine=image.affine, other_affines=image.other_affines)


def _fitted(image: Scan, label: Scan, path: Path) -> np.ndarray:
    """Labelling tools may store the same grid in another axis order."""
    turn = nib.orientations.ornt_transform(nib.io_orientation(label.affine), nib.io_orientation(image.affine))
    voxels = nib.orientations.apply_orientation(label.volume, turn)
    affine = label.affine @ nib.orientations.inv_ornt_aff(turn, label.shape)
    label = Scan.of_volume(voxels, affine)
    label = uncropped(label, image) if suffix_of(path) == SEGMENTS else label
    label = straightened(label, path) if is_sheared(label) and not is_sheared(image) else label
    voxels, affine = label.volume, label.affine
    if voxels.shape != image.shape:
        is_turned = sorted(voxels.shape) == sorted(image.shape)
        cause = f"has {voxels.shape} voxels, and its image {image.shape}" + ", so it may lie turned" * is_turned
        raise UserError(f"{path}: {cause}. Save both on the same grid.")
    corners = np.vstack([np.zeros(3), np.diag(voxels.shape)])
    drift = np.abs(nib.affines.apply_affine(np.linalg.inv(image.affine) @ affine, corners) - corners).max()
    if drift > MOST_DRIFT:
        raise UserError(f"{path}: lies up to {drift:.1f} voxels away from its image. Save both on the same grid.")
    return voxels
