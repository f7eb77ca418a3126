"""The plan's common field in a scan that sees more. `portable/field.py` finds it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scanbridge.planning.contract import Geometry
from scanbridge.planning.signature import LabelPlan
from scanbridge.portable.field import Box, Usual, box_around, is_wider


def field_box(shape: Sequence[int], geometry: Geometry, centre: Sequence[float] | np.ndarray | None = None) -> Box:
    """The common field around `centre` (by default the scan's), moved to lie inside the scan."""
    return box_around(shape, geometry.field_voxels, centre)


def is_wider_than_field(shape: Sequence[int], geometry: Geometry) -> bool:
    return is_wider(shape, geometry.field_voxels)


def usual_places(labels: Sequence[LabelPlan]) -> list[Usual]:
    return [Usual(label.usual.offset, label.usual.spread, label.usual.volume) for label in labels]
