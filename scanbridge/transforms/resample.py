from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.common.errors import UserError
from scanbridge.common.masks import resampled_label
from scanbridge.common.wording import times
from scanbridge.planning.contract import Geometry
from scanbridge.planning.plan import Plan
from scanbridge.portable.grid import spacing_of, zoomed_size
from scanbridge.portable.resizing import resampled


class ResampleToPland(Transform):
    """Resample `image`, and `label` if it is loaded, to the plan's spacing, keeping the scan's outer edges.

    Unlike MONAI's `Spacingd` it averages what it shrinks, so that a fine scan looks like a coarse one, not aliased.
    An item that `keeps_scale` is not brought to the usual size of a picture.
    """

    def __init__(self, plan: Plan) -> None:
        self.geometry = plan.geometry

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        d = dict(data)
        geometry = self.geometry.model_copy(update={"picture_side": None}) if d.get("keeps_scale") else self.geometry
        size = planned_size(d["image"], geometry)
        d["image"] = resampled(d["image"], size)
        if isinstance(d.get("label"), MetaTensor):
            label = torch.from_numpy(resampled_label(d["label"].numpy()[0], size))[None]
            d["label"] = MetaTensor(label, meta=d["label"].meta | {"affine": d["image"].affine})
        return d


def planned_size(image: MetaTensor, geometry: Geometry) -> list[int]:
    """How many slices, rows and columns an oriented scan has on the plan's grid."""
    shape, own = image.shape[-3:], spacing_of(image.affine.numpy())
    size = zoomed_size(shape, geometry.zooms(shape, own))
    path = Path(image.meta.get("filename_or_obj", ""))
    if geometry.unit == "mm" and image.meta.get("is_picture"):
        raise UserError(f"{path}: the model needs a voxel size, and a picture has none. Save it as a volume with one.")
    if geometry.unit == "mm" and geometry.dimensions == 3 and not image.meta.get("has_size", True):
        raise UserError(f"{path}: the model needs a voxel size, and its header gives none. Save it with the true one.")
    if size is None:
        raise UserError(
            f"{path}: its spacing, {times(own)} mm, is far from the model's {times(geometry.spacing)}. "
            "Give it the true voxel size."
        )
    if min(shape[1:]) == 1:
        raise UserError(f"{path}: is one slice across the model's plane. Give the whole volume.")
    return size
