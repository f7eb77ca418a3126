"""What a network needs of its input: the orientation, the grid, the patch, and the scaling of each channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import nibabel as nib
import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from scanbridge.portable.grid import stored_axcodes, zooms_onto

Plane = Literal["axial", "coronal", "sagittal"]
Vector = tuple[float, float, float]
Size = tuple[PositiveFloat, PositiveFloat, PositiveFloat]

# Towards where the slice, row and column indices grow. Slices then look as radiologists view them.
AXCODES: dict[Plane, str] = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}


def axcodes_of(plane: Plane | None, affine: np.ndarray) -> str:
    """The orientation in which a scan with this affine is indexed slice, row, column."""
    return AXCODES[plane] if plane else stored_axcodes(affine)


def turn_into(plane: Plane | None, affine: np.ndarray, back: bool = False) -> np.ndarray:
    """nibabel's transform from a file's axes to that orientation, or back."""
    ends = nib.io_orientation(affine), nib.orientations.axcodes2ornt(axcodes_of(plane, affine))
    return np.asarray(nib.orientations.ornt_transform(*(ends[::-1] if back else ends)))


def affine_of(plane: Plane | None, spacing: Sequence[float]) -> np.ndarray:
    """Of voxels that are indexed slice, row, column."""
    directions = nib.orientations.inv_ornt_aff(nib.orientations.axcodes2ornt(AXCODES[plane or "axial"]), (1, 1, 1)).T
    return np.asarray(directions @ np.diag([*spacing, 1]))


class PlanPart(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Geometry(PlanPart):
    """The grid that the network sees. Triples are in millimetres, ordered slice, row, column.

    Attributes:
        dimensions: in 2D each slice stands alone, as a picture or a B-scan does, and none is interpolated.
        plane: the body's plane that slices lie in. Scans without anatomical axes have none, and are never flipped.
        mirror: whether training may swap a slice's left and right.
        any_angle: whether scans may lie at any angle in their plane, so that training turns them all the way round.
        picture_side: for pictures without a physical size, the square root of the labelled ones' usual area. A much
            larger or smaller picture is taken to show the same with other pixels.
        unit: of `spacing`. In `pixel`, for scans without a physical size, headers are ignored.
        patch: the slices, rows and columns that the network is trained on.
        slab: whether the patch is a slab, whose slices a 2D network takes as channels, to label the middle one.
            Otherwise a 3D network labels all of it.
        field: the box that all domains see, where some see much more than others. Scans are cut to it.
    """

    dimensions: Literal[2, 3] = 3
    plane: Plane | None
    mirror: bool = False
    any_angle: bool = False
    picture_side: PositiveFloat | None = None
    unit: Literal["mm", "pixel"] = "mm"
    spacing: Size
    patch: tuple[PositiveInt, PositiveInt, PositiveInt]
    slab: bool = True
    field: Size | None = None

    def zooms(self, shape: Sequence[int] | np.ndarray, spacing: Sequence[float] | np.ndarray) -> np.ndarray:
        """By how much a scan is enlarged onto this grid. All three are ordered slice, row, column."""
        return zooms_onto(self.spacing, shape, spacing, self.unit, self.dimensions, self.picture_side)

    @property
    def labelled_patch(self) -> tuple[int, int, int]:
        """The part of a patch that the network labels."""
        return (1, *self.patch[1:]) if self.slab else self.patch

    @property
    def rotation(self) -> float:
        """How far augmentation turns a patch either way, in degrees."""
        return 180.0 if self.any_angle else 20.0

    @property
    def shift(self) -> float:
        """How far augmentation moves a patch, as a share of it.

        A located field is only roughly centred. With small shifts, adaptation learns to draw the structures at their
        usual place in the patch, and the field then follows that drawing.
        """
        return 0.25 if self.field else 0.08

    @property
    def field_voxels(self) -> tuple[int, ...] | None:
        if self.field is None:
            return None
        return tuple(max(1, round(size / step)) for size, step in zip(self.field, self.spacing, strict=True))

    @model_validator(mode="after")
    def _is_consistent(self) -> Geometry:
        if self.slab and self.patch[0] % 2 == 0:
            raise ValueError("a slab must have an odd number of slices")
        if self.dimensions == 2 and not self.slab:
            raise ValueError("in two dimensions the patch must be a slab")
        if self.dimensions == 3 and self.plane is None:
            raise ValueError("a 3D grid needs a plane")
        return self


class Scaling(PlanPart):
    """How one channel of a domain's scans is shown to the network.

    Attributes:
        hounsfield: whether it is CT in Hounsfield units.
        window: the fixed range that is shown. Without one, each volume is z-scored.
        by_tissue: whether that z-score leaves out air, padding and saturated borders.
    """

    hounsfield: bool
    window: tuple[float, float] | None
    by_tissue: bool = False

    @model_validator(mode="after")
    def _window_rises(self) -> Scaling:
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("window must be [low, high]")
        return self
