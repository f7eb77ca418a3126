from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional as F

KNOTS = 6  # of an intensity curve


class RandAppearanced(RandomizableTransform):
    """Give each slab in a batch a look that no scanner has, so that a network must go by shape and place.

    `image` is (batch, channels, slices, rows, columns), where the channels may be left out. `label` has none.
    A channel's slices change alike, and each channel in its own way. Its mean and spread stay about the same.
    Each argument is the share of slabs that a change applies to.

    Args:
        share: of slabs that change at all.
        curves: a random, not monotonic, curve of brightness.
        structures: a brightness and contrast of its own for each labelled structure, as in SLAug (Su et al. 2023).
        convolutions: a shallow random network blended with the image, as in GIN (Ouyang et al. 2022).
        degrade: a bias field, blur and noise.
    """

    def __init__(
        self,
        share: float = 0.9,
        curves: float = 0.7,
        structures: float = 0.7,
        convolutions: float = 0.3,
        degrade: float = 0.5,
    ) -> None:
        super().__init__()
        self.share, self.curves, self.structures = share, curves, structures
        self.convolutions, self.degrade = convolutions, degrade

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        slabs = [self._changed(*pair) for pair in zip(data["image"].contiguous(), data["label"], strict=True)]
        return {**data, "image": torch.stack(slabs)}

    def _changed(self, slab: Tensor, label: Tensor) -> Tensor:
        if self.R.rand() >= self.share:
            return slab
        channels = slab.reshape(-1, *slab.shape[-3:])
        return torch.stack([self._changed_channel(channel, label) for channel in channels]).view_as(slab)

    def _changed_channel(self, slab: Tensor, label: Tensor) -> Tensor:
        x = _unit(slab)[:, None]  # the slices are the batch
        if self.R.rand() < self.curves:
            x = self._curve(x)
        if self.R.rand() < self.structures:
            x = self._per_structure(x, label[:, None].clamp(min=0))
        if self.R.rand() < self.convolutions:
            x = x.lerp(self._random_network(x), self.R.rand())
        if self.R.rand() < self.degrade:
            x = self._degraded(x)
        x, centred = x[:, 0] - x.mean(), slab - slab.mean()
        return x * (centred.norm() / (x.norm() + 1e-5)) + slab.mean()

    def _curve(self, x: Tensor) -> Tensor:
        """Air stays darkest, as it is in every modality."""
        values = np.linspace(0, 1, KNOTS)
        values[1:] += self.R.rand() ** 0.5 * (self.R.uniform(0.1, 1, KNOTS - 1) - values[1:])
        places = np.concatenate([[0], np.sort(self.R.uniform(0.05, 0.95, KNOTS - 2)), [1]])
        table = x.new_tensor(np.interp(np.linspace(0, 1, 256), places, values))
        return table[(255 * x).round().long()]  # `take` has no kernel for Apple's GPUs

    def _per_structure(self, x: Tensor, label: Tensor) -> Tensor:
        count = int(label.max()) + 1
        sizes = torch.bincount(label.flatten(), minlength=count).clamp(min=1)
        means = torch.bincount(label.flatten(), x.flatten(), minlength=count) / sizes
        gains = x.new_tensor(self.R.uniform(0.3, 1.5, count))
        wanted = means.lerp(x.new_tensor(self.R.uniform(0.05, 1.1, count)), x.new_tensor(self.R.rand(count)))
        offsets = wanted - gains * means
        gains[0], offsets[0] = 1, 0
        # Softened, as a scanner's edges are, so that the label's very outline is not there to be read off.
        return x * _blurred(gains[label], 0.7) + _blurred(offsets[label], 0.7)

    def _random_network(self, x: Tensor) -> Tensor:
        x = 2 * x - 1
        for inputs, outputs in ((1, 2), (2, 2), (2, 1)):
            side = int(self.R.choice([1, 1, 3]))
            kernel, bias = self.R.normal(size=(outputs, inputs, side, side)), self.R.normal(size=outputs)
            x = F.conv2d(F.pad(x, [side // 2] * 4, mode="replicate"), x.new_tensor(kernel), x.new_tensor(bias))
            x = F.leaky_relu(x, 0.1) if outputs > 1 else x
        return _unit(x)

    def _degraded(self, x: Tensor) -> Tensor:
        field = F.interpolate(x.new_tensor(self.R.normal(0, 0.25, (1, 1, 4, 4))), x.shape[2:], mode="bicubic").exp()
        noise = x.new_tensor(self.R.normal(0, 0.04 * self.R.rand() ** 2, x.shape))
        return _blurred(x * field, self.R.rand() ** 2) + noise


def _unit(x: Tensor) -> Tensor:
    low, high = torch.aminmax(x)
    return (x - low) / (high - low + 1e-5)


def _blurred(x: Tensor, strength: float) -> Tensor:
    """Towards the mean of each 3×3 neighbourhood. Sums of shifted views are several times faster than pooling."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return x.lerp((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9, strength)
