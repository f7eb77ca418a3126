from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional as F

from scanbridge.common.masks import IGNORED
from scanbridge.devices import sent
from scanbridge.transforms.augment import smooth

KNOTS = 6  # of a brightness curve
LEVELS = 256
DARKEST_STAYS = 0.7  # the share of curves that leave the darkest value darkest, as air is in most modalities
MOST_CLASSES = 32  # that get a brightness of their own. Further ones share theirs.
TILES = 8  # along each side of a patch, when tiles are hidden


class RandAppearanced(RandomizableTransform):
    """Give each slab in a batch a look that no scanner has, so that a network must go by shape and place.

    `image` is (batch, channels, slices, rows, columns), where the channels may be left out. `label` has none.
    A channel's slices change alike, and each channel in its own way. Its mean and spread stay about the same.
    Each change works on many slabs at once, on their own device. Each argument is the share that it applies to.

    Args:
        share: of slabs that change at all.
        curves: two random curves of brightness that need not rise, blended across the slab.
        structures: a brightness and contrast of its own for each labelled structure, as in SLAug (Su et al. 2023).
        convolutions: a shallow random network blended with the image, as in GIN (Ouyang et al. 2022).
        degrade: gamma, a bias field, blur and noise. These keep what is darker than its surroundings darker.
        hide: some square tiles are blanked, so that they must be judged by their context (MIC, Hoyer et al. 2023).
    """

    def __init__(
        self,
        share: float = 0.9,
        curves: float = 0.7,
        structures: float = 0.7,
        convolutions: float = 0.3,
        degrade: float = 0.5,
        hide: float = 0.0,
    ) -> None:
        super().__init__()
        self.share, self.curves, self.structures = share, curves, structures
        self.convolutions, self.degrade, self.hide = convolutions, degrade, hide

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, chosen = (
            data["image"].clone(memory_format=torch.contiguous_format),
            self._some(self.share, len(data["image"])),
        )
        if len(image[chosen]):
            slabs = image[chosen].view(-1, *image.shape[-3:])  # each channel is a slab of its own
            label = data["label"][chosen].repeat_interleave(len(slabs) // len(image[chosen]), dim=0)
            slabs.copy_(self._changed(slabs, label))
            hidden = image[chosen][self._some(self.hide, len(image[chosen]))]
            if len(hidden):
                hidden *= self._tiles(hidden)
        return {**data, "image": image}

    def _some(self, share: float, count: int) -> slice:
        """Slabs come in random order, so neighbours are as good a choice as any, and need no index on the device."""
        chosen = self.R.binomial(count, share)
        start = self.R.randint(count - chosen + 1)
        return slice(start, start + chosen)

    def _changed(self, slabs: Tensor, label: Tensor) -> Tensor:
        x = _unit(slabs)
        changes = {
            self._curves: self.curves,
            self._per_structure: self.structures,
            self._random_network: self.convolutions,
            self._degraded: self.degrade,
        }
        for change, share in changes.items():
            if len(x[some := self._some(share, len(x))]):
                x[some] = change(x[some], label[some])
        (mean, spread), (old_mean, old_spread) = _moments(x), _moments(slabs)
        return x.sub_(mean).mul_(old_spread / (spread + 1e-5)).add_(old_mean)

    def _each(self, x: Tensor) -> np.ndarray:
        """A number from 0 to 1 for each slab."""
        return self.R.rand(len(x), 1, 1, 1)

    def _field(self, x: Tensor, knots: int) -> Tensor:
        return smooth(sent(self.R.normal(size=(len(x), 1, knots, knots)), x), x.shape[2:])

    def _curve(self) -> np.ndarray:
        values, drawn = np.linspace(0, 1, KNOTS), self.R.uniform(0.1, 1, KNOTS)
        drawn[0] *= self.R.rand() > DARKEST_STAYS
        places = np.concatenate([[0], np.sort(self.R.uniform(0.05, 0.95, KNOTS - 2)), [1]])
        return np.interp(np.linspace(0, 1, LEVELS), places, values + self.R.rand() ** 0.5 * (drawn - values))

    def _curves(self, x: Tensor, label: Tensor) -> Tensor:
        levels = ((LEVELS - 1) * x).round_().long()
        first, second = (_look_up(sent(np.array([self._curve() for _ in x]), x), levels) for _ in range(2))
        return first.lerp_(second, (2 * self._field(x, 4) - 1).sigmoid())

    def _per_structure(self, x: Tensor, label: Tensor) -> Tensor:
        is_partial = (label == IGNORED).any(dim=(1, 2, 3), keepdim=True)  # a change would show which part is drawn
        label, shape = label.clamp(0, MOST_CLASSES - 1).masked_fill(is_partial, 0), (len(x), MOST_CLASSES)
        # Summed as whole numbers, since a GPU adds in any order, and a run must repeat exactly.
        classes, levels = label[..., ::2, ::2].flatten(1), (LEVELS * x[..., ::2, ::2]).round_().long().flatten(1)
        sums, sizes = (levels.new_zeros(shape).scatter_add_(1, classes, v) for v in (levels, torch.ones_like(levels)))
        means = sums / (LEVELS * sizes.clamp(min=1))
        draws = [self.R.uniform(0.3, 1.5, shape), self.R.uniform(0.05, 1.1, shape), self.R.rand(*shape)]
        draws[0][:, 0], draws[2][:, 0] = 1, 0  # the background stays
        gains, brightness, amount = sent(np.array(draws), x)
        offsets = means.lerp(brightness, amount) - gains * means
        # Softened, as a scanner's edges are, so that the label's very outline is not there to be read off.
        return x * _blurred(_look_up(gains, label), 0.7) + _blurred(_look_up(offsets, label), 0.7)

    def _random_network(self, x: Tensor, label: Tensor) -> Tensor:
        count, y = len(x), (2 * x - 1).transpose(0, 1)  # each slab is a group of channels, and its slices the batch
        for inputs, outputs in ((1, 2), (2, 2), (2, 1)):
            side = int(self.R.choice([1, 1, 3]))
            kernel, bias = (
                self.R.normal(size=(count * outputs, inputs, side, side)),
                self.R.normal(size=count * outputs),
            )
            y = F.conv2d(F.pad(y, [side // 2] * 4, mode="replicate"), sent(kernel, x), sent(bias, x), groups=count)
            y = F.leaky_relu(y, 0.1) if outputs > 1 else y
        return x.lerp(_unit(y.transpose(0, 1)), sent(self._each(x), x))

    def _degraded(self, x: Tensor, label: Tensor) -> Tensor:
        gamma, blur, noise = sent(np.array([np.exp(self._each(x) - 0.5), self._each(x) ** 2, self._each(x) ** 2]), x)
        x = x.clamp(min=1e-4).log_().mul_(gamma).add_(0.25 * self._field(x, 4)).exp_()
        generator = torch.Generator(x.device).manual_seed(int(self.R.randint(2**31)))
        return _blurred(x, blur) + 0.04 * noise * torch.randn(x.shape, generator=generator, device=x.device)

    def _tiles(self, image: Tensor) -> Tensor:
        shown = self.R.rand(len(image), 1, TILES, TILES) > 0.2 + 0.3 * self._each(image)
        return F.interpolate(sent(shown, image), image.shape[-2:]).view(-1, *[1] * (image.ndim - 3), *image.shape[-2:])


def _look_up(tables: Tensor, indices: Tensor) -> Tensor:
    """Each slab's indices in its own table."""
    return tables.gather(1, indices.flatten(1)).view(indices.shape)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean(dim=(1, 2, 3), keepdim=True)
    return mean, (x - mean).square_().mean(dim=(1, 2, 3), keepdim=True).sqrt_()


def _unit(x: Tensor) -> Tensor:
    low, high = x.amin(dim=(1, 2, 3), keepdim=True), x.amax(dim=(1, 2, 3), keepdim=True)
    return (x - low) / (high - low + 1e-5)


def _blurred(x: Tensor, strength: float | Tensor) -> Tensor:
    """Towards the mean of each 3×3 neighbourhood. Sums of shifted views are several times faster than pooling."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return x.lerp((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9, strength)
