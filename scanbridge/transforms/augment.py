from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional as F

from scanbridge.devices import sent

KNOTS = 5  # of a warp, along each side


def smooth(knots: Tensor, size: Sequence[int]) -> Tensor:
    """A smooth field through a few values. Cubic resizing works along each axis, so small products do it."""
    *across, down, along = (
        _cubic_weights(old, new, knots.device) for old, new in zip(knots.shape[2:], size, strict=True)
    )
    field = down @ knots @ along.T
    return torch.einsum("so,bcorw->bcsrw", across[0], field) if across else field


@cache
def _cubic_weights(old: int, new: int, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", align_corners=True)[0, 0].to(device)


class RandSlabAffined(RandomizableTransform):
    """Cut a randomly rotated, zoomed and sheared patch from the middle of each larger one in a batch.

    The whole batch is warped in one call on its own device, which is several times faster than `RandAffined` on each
    sample. `image` is (batch, channels, slices, rows, columns), where the channels may be left out. `label`, if
    present, has none. Each range is the most either way.

    Args:
        slab: whether all slices are warped alike, within their plane. Otherwise the warp has three axes.
        rotate: in degrees, within the plane.
        zoom: as a share of the size.
        shear: the change to each entry of the matrix, which also stretches.
        shift: as a share of the patch.
        elastic: the spread of a smooth random warp, as a share of the patch.
        intensity: the change of gain and of offset, for each channel on its own.
        mirror: whether half of the patches swap left and right, which suits a retina but not a body.
    """

    def __init__(
        self,
        patch: Sequence[int],
        rotate: float = 15.0,
        zoom: float = 0.2,
        shear: float = 0.08,
        shift: float = 0.08,
        intensity: float = 0.15,
        mirror: bool = False,
        elastic: float = 0.0,
        slab: bool = True,
    ) -> None:
        super().__init__()
        self.patch, self.mirror, self.elastic = tuple(patch[-2:] if slab else patch), mirror, elastic
        self.rotate, self.zoom, self.shear, self.shift, self.intensity = rotate, zoom, shear, shift, intensity

    def _uniform(self, most: float, *shape: int) -> np.ndarray:
        return self.R.uniform(-most, most, shape)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        grid = self._grid(image)
        gain, offset = sent(self._uniform(self.intensity, 2, *image.shape[:-3], 1, 1, 1), image)
        result = {**data, "image": self._warped(image, grid, "bilinear") * (1 + gain) + offset}
        if "label" in data:
            result["label"] = self._warped(data["label"].float(), grid, "nearest").long()
        return result

    def _grid(self, image: Tensor) -> Tensor:
        """Where each patch's voxels come from, from -1 to 1 along the columns, the rows and any slices."""
        count, axes = len(image), len(self.patch)
        angle = self._uniform(math.radians(self.rotate), count)
        rotation = np.tile(np.eye(axes), (count, 1, 1))
        rotation[:, :2, :2] = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]).T
        zoom = np.exp(self._uniform(math.log1p(self.zoom), count, 1, 1))
        matrix = rotation @ (np.eye(axes) + self._uniform(self.shear, count, axes, axes)) * zoom  # in voxels
        if self.mirror:
            matrix[:, 0] *= self.R.choice([-1, 1], (count, 1))
        patch, canvas = np.array(self.patch[::-1]), np.array(image.shape[: -axes - 1 : -1])
        shift = 2 * self._uniform(self.shift, count, axes, 1) * patch[:, None]
        theta = np.concatenate([matrix * patch, shift], axis=2) / canvas[:, None]
        grid = F.affine_grid(sent(theta, image), [count, 1, *self.patch], align_corners=False)
        if self.elastic:
            knots = self.R.normal(size=(count, axes, *[KNOTS] * axes)) * self.R.rand(count, 1, *[1] * axes)
            knots *= (2 * self.elastic * patch / canvas).reshape(-1, *[1] * axes)
            grid += smooth(sent(knots, image), self.patch).movedim(1, -1)
        return grid

    def _warped(self, values: Tensor, grid: Tensor, mode: str) -> Tensor:
        """The axes that are not warped, a slab's slices among them, go through as channels."""
        axes = len(self.patch)
        channels = values.reshape(len(values), -1, *values.shape[-axes:])
        warped = F.grid_sample(channels, grid, mode, "border", align_corners=False)
        return warped.reshape(*values.shape[:-axes], *self.patch)
