from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.transforms import RandomizableTransform
from torch.nn import functional as F


class RandSlabAffined(RandomizableTransform):
    """Cut a randomly rotated, zoomed and sheared patch from the middle of each slab in a batch.

    The whole batch is warped in one call on its own device, which is several times faster than `RandAffined` on each
    sample. `image` is (batch, channels, slices, rows, columns), where the channels may be left out. `label`, if
    present, has none. Each range is the most either way.

    Args:
        rotate: in degrees.
        zoom: as a share of the size.
        shear: the change to each entry of the matrix, which also stretches.
        shift: as a share of the patch.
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
    ) -> None:
        super().__init__()
        self.patch, self.mirror = tuple(patch), mirror
        self.rotate, self.zoom, self.shear, self.shift, self.intensity = rotate, zoom, shear, shift, intensity

    def _uniform(self, most: float, *shape: int) -> np.ndarray:
        return self.R.uniform(-most, most, shape)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        count = len(image)
        angle = self._uniform(math.radians(self.rotate), count)
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)
        zoom = np.exp(self._uniform(math.log1p(self.zoom), count, 1, 1))
        matrix = rotation @ (np.eye(2) + self._uniform(self.shear, count, 2, 2)) * zoom
        if self.mirror:
            matrix[:, 0] *= self.R.choice([-1, 1], (count, 1))
        # The matrix works in pixels, while the sampling grid runs from -1 to 1 along (columns, rows).
        patch, canvas = np.array(self.patch[::-1]), np.array(image.shape[:-3:-1])
        shift = 2 * self._uniform(self.shift, count, 2, 1) * patch[:, None]
        theta = np.concatenate([matrix * patch, shift], axis=2) / canvas[:, None]
        grid = F.affine_grid(image.new_tensor(theta), [count, 1, *self.patch], align_corners=False)

        gain, offset = image.new_tensor(self._uniform(self.intensity, 2, *image.shape[:-3], 1, 1, 1))
        warped = F.grid_sample(image.flatten(1, -3), grid, padding_mode="border", align_corners=False)
        result = {**data, "image": warped.unflatten(1, image.shape[1:-2]) * (1 + gain) + offset}
        if "label" in data:
            result["label"] = F.grid_sample(data["label"].float(), grid, mode="nearest", align_corners=False).long()
        return result
