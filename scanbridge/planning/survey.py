"""What the planner measures in each training scan. Triples run along R, A, S, or a 2D scan's slice, row, column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import nibabel as nib
import numpy as np
from scipy import ndimage

from scanbridge.common.masks import IGNORED, bounding_box, drawn_slices, nearest_of, value_counts
from scanbridge.data.dataset import Case
from scanbridge.data.labels.labelling import Labelling
from scanbridge.io.channels import ONE_CHANNEL, ChannelChoice
from scanbridge.io.formats import is_picture
from scanbridge.io.hounsfield import is_hounsfield
from scanbridge.io.scan import Scan
from scanbridge.planning.appearance import Look
from scanbridge.planning.outline import Outline
from scanbridge.portable.grid import bscan_axes

# Labels often have stray specks. A structure is one piece if its largest component holds this share.
ONE_PIECE_SHARE = 0.95
POINTS = 400  # of a structure, which outline it well enough to tell its angle
GRAIN_SIDE = 128  # pixels, to about which a picture is shrunk so that its layers count and not its noise


@dataclass(frozen=True)
class StructureSurvey:
    offset: np.ndarray
    spread: np.ndarray
    volume: float
    one_piece: bool
    intensities: np.ndarray  # 5th and 95th percentile, in a row for each channel
    outline: Outline
    points: np.ndarray  # a sample of its voxels, from the middle of the scan


@dataclass(frozen=True)
class ScanSurvey:
    """`extent` is that of all structures together, and `structures` is keyed by class.

    `unlabelled` lists the classes that its source does not label. `grain` is 0 except in 2D: see `grain_of`.
    """

    is_2d: bool
    is_oct: bool
    spacing: np.ndarray
    field_of_view: np.ndarray
    hounsfield: tuple[bool, ...]  # for each channel
    look: Look
    grain: float
    extent: np.ndarray | None = None
    structures: dict[int, StructureSurvey] = field(default_factory=dict)
    unlabelled: Sequence[int] = ()


def survey_scan(
    case: Case,
    labelling: Labelling | None = None,
    is_oct: bool = False,
    is_2d: bool = False,
    choice: ChannelChoice = ONE_CHANNEL,
) -> ScanSurvey:
    """Measure a scan and, only when `labelling` says how to read it, its label."""
    image = case.read(choice)
    is_2d = is_2d or is_picture(case.image)
    if labelling is None or case.label is None:
        return survey(image, None, is_oct, is_2d)
    return survey(image, labelling.read(case.label, image).volume, is_oct, is_2d, labelling.unlabelled)


def survey(
    image: Scan, label: np.ndarray | None, is_oct: bool = False, is_2d: bool = False, unlabelled: Sequence[int] = ()
) -> ScanSurvey:
    """`label` holds class indices on the image's grid."""
    is_oct = is_oct or image.is_oct
    is_2d = is_2d or is_oct
    if is_2d:
        orientation = np.column_stack([np.argsort(bscan_axes(image.spacing)), np.ones(3)])
    else:
        orientation = nib.io_orientation(image.affine)
    volumes = [nib.orientations.apply_orientation(volume, orientation) for volume in image.voxels]
    spacing = image.spacing[np.argsort(orientation[:, 0])]
    hounsfield = tuple(is_hounsfield(volume, image.modality) for volume in volumes)
    look = Look.of(volumes[0], image.modality)
    grain = grain_of(volumes[0][len(volumes[0]) // 2]) if is_2d else 0.0
    measures = (is_2d, is_oct, spacing, spacing * volumes[0].shape, hounsfield, look, grain)
    if label is None:
        return ScanSurvey(*measures)

    drawn = nib.orientations.apply_orientation(label, orientation)
    label = _with_slices_filled(drawn)
    if label.max() <= 0:
        return ScanSurvey(*measures, unlabelled=unlabelled)
    box = bounding_box(label > 0)
    label, ignored = label[box], drawn[box] == IGNORED
    structures = {c: _survey_structure(label == c, ignored, box, volumes, spacing) for c in value_counts(label)}
    return ScanSurvey(*measures, spacing * label.shape, structures, unlabelled)


def grain_of(picture: np.ndarray) -> float:
    """From 1, if all its edges run along the rows, to -1, if all run along the columns."""
    step = max(1, min(picture.shape) // GRAIN_SIDE)
    if min(picture.shape) < 2:
        return 0.0
    smooth = ndimage.gaussian_filter(ndimage.uniform_filter(picture.astype(np.float32), step)[::step, ::step], 2)
    down, along = np.abs(np.gradient(smooth))
    return float(np.sign(down - along).mean())


def _with_slices_filled(label: np.ndarray) -> np.ndarray:
    """An ignored slice between drawn ones is like the nearest. Otherwise an organ would be small and in many pieces."""
    for axis in range(label.ndim) if label.min() == IGNORED < label.max() else ():
        drawn, places = drawn_slices(label, axis), np.arange(label.shape[axis])
        reach = np.median(np.diff(drawn)) // 2 if len(drawn) > 1 else 0  # an outer slice stands for as many as any
        is_near = (drawn[0] - reach <= places) & (places <= drawn[-1] + reach)
        label = label.take(np.where(is_near, nearest_of(drawn, places), places), axis)
    return label


def _survey_structure(
    mask: np.ndarray, ignored: np.ndarray, box: tuple[slice, ...], volumes: Sequence[np.ndarray], spacing: np.ndarray
) -> StructureSurvey:
    """`mask` and `ignored` are the part of the scan in `box`. Ignored voxels give no intensity, and cut no piece."""
    points = np.argwhere(mask)
    components = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    joined = ndimage.label(mask | ignored, np.ones((3, 3, 3)))[0] if ignored.any() else components
    one_piece = bool(np.bincount(joined[mask]).max() >= ONE_PIECE_SHARE * len(points))
    corner = np.array([side.start for side in box]) - (np.array(volumes[0].shape) - 1) / 2
    return StructureSurvey(
        offset=(points.mean(axis=0) - (np.array(mask.shape) - 1) / 2) * spacing,
        spread=np.maximum(points.std(axis=0), 0.5) * spacing,
        volume=len(points) * float(spacing.prod()) / 1000,
        one_piece=one_piece,
        intensities=np.array([np.percentile(volume[box][mask & ~ignored], [5, 95]) for volume in volumes]),
        outline=Outline.of(components, [side.start for side in box], volumes[0].shape, spacing),
        points=(points[np.random.default_rng(0).integers(len(points), size=POINTS)] + corner) * spacing,
    )
