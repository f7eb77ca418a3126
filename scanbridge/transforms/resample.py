from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from monai.transforms.utils import scale_affine
from torch.nn import functional as F

from scanbridge.planning.plan import Plan


class ResampleToPland(Transform):
    """Resample `image`, and `label` if it is loaded, to the plan's spacing, keeping the scan's outer edges.

    Unlike MONAI's `Spacingd` it averages what it shrinks, so that a fine scan looks like a coarse one, not aliased.
    """

    def __init__(self, plan: Plan) -> None:
        self.spacing = plan.geometry.spacing

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        d = dict(data)
        image = d["image"]
        shape = tuple(image.shape[1:])
        extent = [count * round(float(step), 4) for count, step in zip(shape, image.pixdim, strict=True)]
        size = [max(1, round(length / step)) for length, step in zip(extent, self.spacing, strict=True)]
        affine = image.affine @ torch.as_tensor(scale_affine(shape, size, centered=False))
        affine[:3, 3] += (affine[:3, :3] - image.affine[:3, :3]).sum(dim=1) / 2

        d["image"] = MetaTensor(resize(image.as_tensor(), size), meta=image.meta | {"affine": affine})
        if isinstance(d.get("label"), MetaTensor):
            label = F.interpolate(d["label"].as_tensor()[None], size, mode="nearest-exact")[0]
            d["label"] = MetaTensor(label, meta=d["label"].meta | {"affine": affine})
        return d


def resize(volume: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Linear and anti-aliased, first within the slices and then across them. PyTorch has that in 2D only."""
    slices, rows, columns = size
    volume = F.interpolate(volume, (rows, columns), mode="bilinear", antialias=True)
    across = F.interpolate(volume.flatten(2)[None], (slices, rows * columns), mode="bilinear", antialias=True)
    return across.reshape(-1, slices, rows, columns)
