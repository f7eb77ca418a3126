from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from monai.transforms.utils import scale_affine
from torch.nn import functional as F

from scanbridge.common.errors import UserError
from scanbridge.common.masks import resampled_label
from scanbridge.common.wording import times
from scanbridge.planning.plan import Geometry, Plan

# Beyond these a header is wrong, and resampling would exhaust memory or leave nothing to see.
MOST_ZOOM = 12
MOST_VOXELS = 2**29
FEWEST_PIXELS = 4


class ResampleToPland(Transform):
    """Resample `image`, and `label` if it is loaded, to the plan's spacing, keeping the scan's outer edges.

    Unlike MONAI's `Spacingd` it averages what it shrinks, so that a fine scan looks like a coarse one, not aliased.
    """

    def __init__(self, plan: Plan) -> None:
        self.geometry = plan.geometry

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        d = dict(data)
        image = d["image"]
        shape = tuple(image.shape[1:])
        size = planned_size(image, self.geometry)
        affine = image.affine @ torch.as_tensor(scale_affine(shape, size, centered=False))
        affine[:3, 3] += (affine[:3, :3] - image.affine[:3, :3]).sum(dim=1) / 2

        d["image"] = MetaTensor(resize(image.as_tensor(), size), meta=image.meta | {"affine": affine})
        if isinstance(d.get("label"), MetaTensor):
            label = torch.from_numpy(resampled_label(d["label"].numpy()[0], size))[None]
            d["label"] = MetaTensor(label, meta=d["label"].meta | {"affine": affine})
        return d


def planned_size(image: MetaTensor, geometry: Geometry) -> list[int]:
    """How many slices, rows and columns an oriented scan has on the plan's grid."""
    shape = image.shape[-3:]
    # Rounded, so that the last bits of a header cannot change a size.
    own = [float(f"{step:.5g}") for step in np.linalg.norm(image.affine.numpy()[:3, :3], axis=0)]
    zooms = geometry.zooms(shape, own).tolist()
    size = [max(1, round(count * zoom)) for count, zoom in zip(shape, zooms, strict=True)]
    path = Path(image.meta.get("filename_or_obj", ""))
    if geometry.unit == "mm" and image.meta.get("is_picture"):
        raise UserError(f"{path}: the model needs a voxel size, and a picture has none. Save it as a volume with one.")
    if geometry.unit == "mm" and geometry.dimensions == 3 and not image.meta.get("has_size", True):
        raise UserError(f"{path}: the model needs a voxel size, and its header gives none. Save it with the true one.")
    if min(zooms[1:]) > MOST_ZOOM or math.prod(size) > MOST_VOXELS or max(size[1:]) < FEWEST_PIXELS:
        raise UserError(
            f"{path}: its spacing, {times(own)} mm, is far from the model's {times(geometry.spacing)}. "
            "Give it the true voxel size."
        )
    if min(shape[1:]) == 1:
        raise UserError(f"{path}: is one slice across the model's plane. Give the whole volume.")
    return size


def resize(volume: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Linear and anti-aliased, first within the slices and then across them. PyTorch has that in 2D only."""
    slices, rows, columns = size
    volume = F.interpolate(volume, (rows, columns), mode="bilinear", antialias=True)
    across = F.interpolate(volume.flatten(2)[None], (slices, rows * columns), mode="bilinear", antialias=True)
    return across.reshape(-1, slices, rows, columns)
