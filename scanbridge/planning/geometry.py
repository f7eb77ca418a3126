"""Choosing the plane, spacing and field from each domain's surveyed scans. docs/plan.md gives the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.planning.contract import AXCODES, Geometry, Plane
from scanbridge.planning.survey import ScanSurvey

SLAB = 3  # adjacent slices
THICK_SLICES = 2.5  # times the pixel size
PLANE_ACROSS: tuple[Plane, ...] = ("sagittal", "coronal", "axial")  # by R, A, S axis
CONTEXT = 1.6  # a patch sees at most this many times the structures' extent
MISMATCH = 1.4  # fields of view differ when one is this many times another
FIELD_MARGIN = 1.2  # the common field holds this many times the largest extent of the structures
LARGEST_PATCH = 1.5  # times the preset's usual side
PATCHES_IN_PICTURE = 2.0  # a segmenter's 2D slice is shrunk until its longer side is this many patches


def choose_plane(domains: Sequence[Sequence[ScanSurvey]]) -> Plane | None:
    """The acquired plane of the most anisotropic domain if its slices are thick, else coronal. 2D scans have none."""
    kinds = {scan.is_2d for scans in domains for scan in scans}
    if kinds == {True}:
        return None
    if len(kinds) > 1:
        raise UserError("Some scans are OCT or pictures, and some are body volumes. One model cannot slice both.")
    spacings = [np.median([scan.spacing for scan in scans], axis=0) for scans in domains]
    thickest = max(spacings, key=lambda spacing: spacing.max() / spacing.min())
    return PLANE_ACROSS[int(thickest.argmax())] if thickest.max() > THICK_SLICES * thickest.min() else "coronal"


def plan_geometry(
    domains: Sequence[Sequence[ScanSurvey]], plane: Plane | None, patch: tuple[int, int], tight_field: bool = False
) -> Geometry:
    """With `tight_field`, the field is just the structures' box, even where all domains see alike."""
    if plane and domains[0][0].is_2d:
        raise UserError(f"OCT and pictures have no {plane} plane. Leave the plane out of --plan.")
    if plane is None:
        return geometry_2d(domains, patch, shrink=True)
    views = np.array([along(plane, np.median([scan.field_of_view for scan in scans], axis=0)) for scans in domains])
    labelled = fullest([scan for scans in domains for scan in scans if scan.extent is not None])
    extents = np.array([along(plane, np.asarray(scan.extent)) for scan in labelled])
    common = views.min(axis=0)
    extents = extents if extents.size else common[None] / FIELD_MARGIN  # a translator has no labels
    if tight_field:
        common = np.minimum(common, FIELD_MARGIN * extents.max(axis=0))

    seen = np.minimum(common, CONTEXT * np.median(extents, axis=0))
    finest = min(along(plane, np.median([scan.spacing for scan in scans], axis=0))[1:].min() for scans in domains)
    # A small structure gets more context rather than a grid much finer than the scans'.
    pixel = max((seen[1:] / patch).max(), min(finest, (common[1:] / patch).max()))
    # Neighbouring slices are equally far apart in all domains, and none is invented for the thickest.
    thickness = max(along(plane, np.median([scan.spacing for scan in scans], axis=0))[0] for scans in domains)

    field = None
    if tight_field or (views.max(axis=0) > MISMATCH * common).any():
        field = rounded(np.maximum(common, FIELD_MARGIN * extents.max(axis=0)))
    return Geometry(
        plane=plane, spacing=rounded([max(thickness, pixel), pixel, pixel]), patch=(SLAB, *patch), field=field
    )


def fullest(scans: Sequence[ScanSurvey]) -> list[ScanSurvey]:
    """Those whose sources label the most structures, and so best show how these lie to each other."""
    fewest = min((len(scan.unlabelled) for scan in scans), default=0)
    return [scan for scan in scans if len(scan.unlabelled) == fewest]


def along(plane: Plane | None, ras: np.ndarray, signed: bool = False) -> np.ndarray:
    """Reorder an R, A, S triple as slice, row, column. Those of 2D scans are in that order already."""
    if plane is None:
        return ras
    codes = AXCODES[plane]
    signs = np.array([-1 if signed and code in "LPI" else 1 for code in codes])
    return (signs * ras[["RLAPSI".index(code) // 2 for code in codes]].T).T


def rounded(values: Any) -> Any:
    return tuple(float(f"{value:.4g}") for value in values)


def geometry_2d(domains: Sequence[Sequence[ScanSurvey]], patch: tuple[int, int], shrink: bool) -> Geometry:
    """Along each axis the coarsest domain's pixel, so that no domain is told apart by its resolution."""
    in_mm = all((scan.spacing[1:] != 1).any() for scans in domains for scan in scans)
    spacing = np.max([np.median([scan.spacing for scan in scans], axis=0) for scans in domains], axis=0)
    sizes = [scan.field_of_view / (spacing if in_mm else scan.spacing) for scans in domains for scan in scans]
    side = None
    if shrink and not in_mm:  # the first source sets the scale
        sizes = sizes[: len(domains[0])]
        side = rounded([np.median([np.sqrt(size[1:].prod()) for size in sizes])])[0]
    factor = max(1.0, (np.median(sizes, axis=0)[1:] / patch).max() / PATCHES_IN_PICTURE) if shrink else 1.0
    return Geometry(
        dimensions=2,
        plane=None,
        mirror=True,
        picture_side=side,
        unit="mm" if in_mm else "pixel",
        spacing=rounded((spacing if in_mm else np.ones(3)) * (1, factor, factor)),
        patch=(1, *patch),
    )


def with_fitting_patch(geometry: Geometry, scans: Sequence[ScanSurvey], stride: int) -> Geometry:
    """The patch, made up to a half larger, so that it holds the structures and their context.

    Structures that the largest patch could not hold, such as a retina's vessels, must be known by their look alone.
    """
    sizes = []
    for scan in fullest([scan for scan in scans if scan.extent is not None]):
        view, extent, spacing = (
            along(geometry.plane, np.asarray(x)) for x in (scan.field_of_view, scan.extent, scan.spacing)
        )
        sizes.append(np.minimum(view, CONTEXT * extent) / spacing * geometry.zooms(view / spacing, spacing))
    needed, usual = np.median(sizes, axis=0)[1:].max(), max(geometry.patch[1:])
    largest = LARGEST_PATCH * usual
    side = usual if needed > PATCHES_IN_PICTURE * largest else np.clip(needed, usual, largest)
    return geometry.model_copy(update={"patch": (geometry.patch[0], *[stride * max(1, round(side / stride))] * 2)})
