"""A labelled structure, kept so that any grid can be tried on it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scanbridge.common.masks import bounding_box

SMALLEST_PIECE = 20  # voxels. Less is a slip of the pen.


@dataclass(frozen=True)
class Outline:
    """One structure of one scan, along the axes of its survey, and small enough to keep for every training case.

    Attributes:
        pieces: its box, compressed. Each of its separate pieces has a number of its own.
        spacing: the scan's.
    """

    pieces: bytes
    box: tuple[slice, ...]
    shape: tuple[int, ...]
    spacing: np.ndarray

    @classmethod
    def of(cls, pieces: np.ndarray, corner: Sequence[int], shape: Sequence[int], spacing: np.ndarray) -> Outline:
        """`pieces` is a part of the scan that begins at `corner`."""
        own = bounding_box(pieces > 0)
        box = tuple(slice(side.start + start, side.stop + start) for side, start in zip(own, corner, strict=True))
        content = np.minimum(pieces[own], 255).astype(np.uint8).tobytes()
        return cls(zlib.compress(content, 1), box, tuple(shape), spacing)

    def round_trip(self, zooms: np.ndarray) -> tuple[float, np.ndarray]:
        """Its Dice after resampling by nearest neighbour there and back, and whether each piece is still there."""
        pieces = np.frombuffer(zlib.decompress(self.pieces), np.uint8).reshape([s.stop - s.start for s in self.box])
        own, origins = [], []
        for side, size, zoom in zip(self.box, self.shape, zooms, strict=True):
            steps, reach = max(1, round(size * zoom)), math.ceil(1 / zoom)
            near = np.arange(max(0, side.start - reach), min(size, side.stop + reach))  # it may spill over its box
            origin = _nearest(size, steps)[_nearest(steps, size)[near]]
            own.append(np.clip(near, side.start - 1, side.stop) - side.start + 1)
            origins.append(np.clip(origin, side.start - 1, side.stop) - side.start + 1)
        before, after = (np.pad(pieces, 1)[z][:, y][:, :, x] for z, y, x in (own, origins))
        sizes, sizes_after = (np.bincount(each[each > 0], minlength=256) for each in (before, after))
        overlap = np.count_nonzero(np.minimum(before, after))
        return 2 * overlap / (sizes.sum() + sizes_after.sum()), sizes_after[sizes >= SMALLEST_PIECE] > 0


def _nearest(old: int, new: int) -> np.ndarray:
    """For each of `new` voxels, which of `old` it takes. As PyTorch's `nearest-exact`."""
    return ((np.arange(new) + 0.5) * old / new).astype(int)
