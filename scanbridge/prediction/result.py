"""What a model makes of one scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional as F

from scanbridge.common.masks import resampled_label
from scanbridge.io.scan import Scan
from scanbridge.prediction.grid import Grid, in_percent, likeliest_classes
from scanbridge.prediction.probabilities import Probabilities


@dataclass(frozen=True)
class Prediction:
    """It stays on the model's own grid, where it is small, until `in_scan` is asked.

    Attributes:
        mask: class indices, as bytes. With `probabilities`, they are the likeliest classes.
        opinions: what other models or other views make of the same scan, on the same grid.
        domain: the model's domain that the scan was taken for, if it has several.
        usual_confidence: the model's, on the scans that it was trained on.
        dice_if_agreed: each structure's Dice, from 0 to 1, to expect where the opinions agree fully, if it is known.
        mirrored: the axes, 1 for rows and 2 for columns, along which the model knows the mirrored scan clearly better.
        has_blank_slices: whether slices without content divide the scan, and so may divide a structure.
        flags: the model's own reasons to distrust the mask.
        windows: for each channel, the range of values that the model looked at, if it is fixed.
    """

    mask: np.ndarray
    grid: Grid
    probabilities: Probabilities | None = None
    opinions: tuple[Prediction, ...] = ()
    domain: str | None = None
    usual_confidence: float | None = None
    dice_if_agreed: Sequence[float] | None = None
    mirrored: tuple[int, ...] = ()
    has_blank_slices: bool = False
    flags: tuple[str, ...] = ()
    windows: Sequence[tuple[float, float] | None] = ()

    @classmethod
    def of_mask(cls, scan: Scan, mask: np.ndarray, opinions: Sequence[np.ndarray] = ()) -> Prediction:
        """From class indices that have the scan's own shape."""
        if np.shape(mask) != scan.shape:
            raise ValueError(f"The mask has the shape {np.shape(mask)}, and its scan {scan.shape}.")
        grid, others = Grid.of(scan), tuple(cls.of_mask(scan, opinion) for opinion in opinions)
        return cls(np.ascontiguousarray(grid.sliced(np.asarray(mask)), np.uint8), grid, opinions=others)

    @classmethod
    def of_probabilities(cls, probabilities: Probabilities, grid: Grid) -> Prediction:
        return cls(probabilities.mask(), grid, probabilities)

    def in_scan(self) -> Scan:
        """The mask on the scan's own grid."""
        if self.probabilities is None:
            return self.grid.with_voxels(resampled_label(self.mask, self.grid.full_shape))
        return self.grid.with_voxels(likeliest_classes(self.probabilities, self.grid.full_shape).numpy())

    def uncertainty(self) -> Scan:
        """In percent, on the scan's grid: how far the likeliest class is from certain, or how many opinions differ."""
        if self.probabilities is not None:
            doubt = 1 - self.probabilities.greatest()
        else:
            doubt = torch.zeros(self.mask.shape)
            for opinion in self.opinions:
                doubt += torch.from_numpy(opinion.mask != self.mask) / (1 + len(self.opinions))
        return self.grid.with_voxels(in_percent(doubt, self.grid.full_shape).numpy())

    def own_probabilities(self, classes: int) -> Probabilities:
        """A bare mask counts as certain."""
        return self.probabilities or Probabilities.certain(self.mask, classes)

    def consensus(self, classes: int) -> Probabilities:
        """The mean of its own probabilities and its opinions'."""
        mean, *others = (each.own_probabilities(classes) for each in (self, *self.opinions))
        for count, other in enumerate(others, start=2):
            mean = mean.towards(other, 1 / count)
        return mean

    def on(self, grid: Grid, shape: Sequence[int]) -> Prediction:
        """On another grid of the same scan, by nearest neighbour."""

        def moved(values: torch.Tensor) -> torch.Tensor:
            turned = torch.from_numpy(grid.sliced(self.grid.unsliced(values.numpy())).copy())
            return F.interpolate(turned[None], tuple(shape), mode="nearest-exact")[0]

        mask, opinions = moved(torch.from_numpy(self.mask)[None])[0].numpy(), [o.on(grid, shape) for o in self.opinions]
        probabilities = self.probabilities and self.probabilities.mapped(moved)
        return replace(self, mask=mask, grid=grid, probabilities=probabilities, opinions=tuple(opinions), mirrored=())
