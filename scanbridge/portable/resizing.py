"""Resampling that averages what it shrinks, so that a fine scan looks like a coarse one. MONAI's `Spacing` aliases."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.data import MetaTensor
from monai.transforms.utils import scale_affine
from torch.nn import functional as F


def resampled(image: MetaTensor, size: Sequence[int]) -> MetaTensor:
    """It keeps its outer edges."""
    affine = image.affine @ torch.as_tensor(scale_affine(tuple(image.shape[1:]), size, centered=False))
    affine[:3, 3] += (affine[:3, :3] - image.affine[:3, :3]).sum(dim=1) / 2
    return MetaTensor(resize(image.as_tensor(), size), meta=image.meta | {"affine": affine})


def resize(volume: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Linear and anti-aliased, first within the slices and then across them. PyTorch has that in 2D only."""
    slices, rows, columns = size
    volume = F.interpolate(volume, (rows, columns), mode="bilinear", antialias=True)
    across = F.interpolate(volume.flatten(2)[None], (slices, rows * columns), mode="bilinear", antialias=True)
    return across.reshape(-1, slices, rows, columns)
