"""What the planner measures in each training scan. Triples run along R, A, S, or an OCT's slice, row, column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage

from scanbridge.data.dataset import Case
from scanbridge.data.structures import to_channels
from scanbridge.io.formats import is_picture
from scanbridge.io.reading import read_image, read_label
from scanbridge.metrics.components import bounding_box
from scanbridge.planning.appearance import appearance, is_hounsfield
from scanbridge.planning.plan import bscan_axes

# Labels often have stray specks. A structure is one piece if its largest component holds this share.
ONE_PIECE_SHARE = 0.95
OCT_FINER_THAN = 0.02  # millimetres. No CT or MR of a patient comes near.


@dataclass(frozen=True)
class StructureSurvey:
    offset: np.ndarray
    spread: np.ndarray
    volume: float
    one_piece: bool
    intensities: np.ndarray  # 5th and 95th percentile


@dataclass(frozen=True)
class ScanSurvey:
    """`extent` is that of all structures together, and `structures` is keyed by channel."""

    is_bscans: bool
    spacing: np.ndarray
    field_of_view: np.ndarray
    hounsfield: bool
    appearance: np.ndarray
    extent: np.ndarray | None = None
    structures: dict[int, StructureSurvey] = field(default_factory=dict)


def survey_scan(case: Case, label_fields: Mapping[str, Any] | None = None, is_oct: bool = False) -> ScanSurvey:
    """Measure a scan and, only when `label_fields` says how to read it, its label."""
    image = read_image(case.image)
    is_bscans = is_oct or is_picture(case.image) or image.spacing.min() < OCT_FINER_THAN
    if is_bscans:
        orientation = np.column_stack([np.argsort(bscan_axes(image.spacing)), np.ones(3)])
    else:
        orientation = nib.io_orientation(image.affine)
    voxels = nib.orientations.apply_orientation(image.voxels, orientation)
    spacing = image.spacing[np.argsort(orientation[:, 0])]
    hounsfield = is_hounsfield(voxels)
    measures = (is_bscans, spacing, spacing * voxels.shape, hounsfield, appearance(voxels, as_ct=hounsfield))
    if label_fields is None or case.label is None:
        return ScanSurvey(*measures)

    label = to_channels(read_label(case.label, image).voxels, path=case.label, **label_fields)
    label = nib.orientations.apply_orientation(label, orientation)
    if not label.any():
        return ScanSurvey(*measures)
    box = bounding_box(label > 0)
    label, voxels = label[box], voxels[box]
    structures = {int(c): _survey_structure(label == c, voxels, spacing) for c in np.unique(label) if c}
    return ScanSurvey(*measures, spacing * label.shape, structures)


def _survey_structure(mask: np.ndarray, voxels: np.ndarray, spacing: np.ndarray) -> StructureSurvey:
    points = np.argwhere(mask)
    components = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    return StructureSurvey(
        offset=(points.mean(axis=0) - (np.array(mask.shape) - 1) / 2) * spacing,
        spread=np.maximum(points.std(axis=0), 0.5) * spacing,
        volume=len(points) * float(spacing.prod()) / 1000,
        one_piece=bool(np.bincount(components[mask]).max() >= ONE_PIECE_SHARE * len(points)),
        intensities=np.percentile(voxels[mask], [5, 95]),
    )
