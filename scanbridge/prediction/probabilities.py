"""Class probabilities in a form whose size does not grow with the number of classes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scanbridge.portable.field import Box
from scanbridge.prediction.likeliest import likeliest

KEPT = 8  # classes of each voxel. A ninth is so unlikely that it can only tip a near tie in resampling.
VOXELS_AT_ONCE = 2**17  # for which all classes are held


@dataclass(frozen=True)
class Probabilities:
    """Those of each voxel's `KEPT` likeliest classes. Any other class counts as 0 there.

    Attributes:
        values: indexed (rank, slice, row, column).
        classes: the class of each value, the likeliest first. None where there are so few classes that all are kept,
            in their own order.
        count: how many classes there are, with the background.
    """

    values: Tensor
    classes: Tensor | None
    count: int

    @classmethod
    def of(cls, dense: Tensor) -> Probabilities:
        """From a value for every class, indexed (class, slice, row, column)."""
        if len(dense) <= KEPT:
            return cls(dense, None, len(dense))
        values, classes = dense.topk(KEPT, dim=0)
        return cls(values, classes.byte(), len(dense))

    @classmethod
    def joined(cls, chunks: Iterable[Tensor]) -> Probabilities:
        """From the same for a few slices at a time, on any device."""
        parts = [cls.of(chunk).mapped(Tensor.cpu) for chunk in chunks]
        classes = [part.classes for part in parts if part.classes is not None]
        values = torch.cat([part.values for part in parts], dim=1)
        return cls(values, torch.cat(classes, dim=1) if classes else None, parts[0].count)

    @classmethod
    def certain(cls, mask: np.ndarray, count: int) -> Probabilities:
        return cls(torch.ones(1, *mask.shape), torch.from_numpy(np.array(mask, np.uint8))[None], count)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[1:])

    def mapped(self, move: Callable[[Tensor], Tensor]) -> Probabilities:
        """With its voxels moved or picked, by a function that keeps the first axis."""
        return Probabilities(move(self.values), None if self.classes is None else move(self.classes), self.count)

    def __getitem__(self, box: Box) -> Probabilities:
        return self.mapped(lambda each: each[(slice(None), *box)])

    def in_background(self, box: Box, shape: tuple[int, ...]) -> Probabilities:
        """As that box of a volume which is background elsewhere."""
        whole = self.mapped(lambda each: each.new_zeros((len(each), *shape)))
        whole.values[0] = 1
        whole[box].values.copy_(self.values)
        if whole.classes is not None and self.classes is not None:
            whole.classes[(slice(None), *box)] = self.classes
        return whole

    def dense(self) -> Tensor:
        """A value for every class. Ask it of a few slices only."""
        if self.classes is None:
            return self.values
        return self.values.new_zeros((self.count, *self.shape)).scatter_add_(0, self.classes.long(), self.values)

    def chunks(self) -> Iterator[Tensor]:
        """As `joined` takes them."""
        slices, rows, columns = self.shape
        step = max(1, VOXELS_AT_ONCE // (rows * columns))
        return (self[(slice(start, start + step),)].dense() for start in range(0, slices, step))

    def mask(self) -> np.ndarray:
        """The likeliest class of each voxel."""
        return (likeliest(self.values) if self.classes is None else self.classes[0]).numpy()

    def greatest(self) -> Tensor:
        """The probability of that class."""
        return self.values.amax(dim=0)

    def of_class(self, number: int) -> np.ndarray:
        if self.classes is None:
            return self.values[number].numpy()
        return (self.values * (self.classes == number)).sum(dim=0).numpy()

    def sums_and_peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each class's, over all voxels."""
        each = [(chunk.sum(dim=(1, 2, 3)), chunk.amax(dim=(1, 2, 3))) for chunk in self.chunks()]
        sums, peaks = (torch.stack(column).double().numpy() for column in zip(*each, strict=True))
        return sums.sum(axis=0), peaks.max(axis=0)

    def towards(self, other: Probabilities, share: float) -> Probabilities:
        return self.joined(own.lerp(theirs, share) for own, theirs in zip(self.chunks(), other.chunks(), strict=True))
