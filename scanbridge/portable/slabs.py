"""Running a network over a volume that is indexed (channel, slice, row, column)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from torch import Tensor
from torch.nn import functional as F

from .field import Box, Usual, vote_for_centre

Network = Callable[[Tensor], Tensor]

CPU_PIXELS = 2**17  # A CPU is fastest while a batch fits its cache.
TILE = 1024  # a slice with more than twice a tile's pixels is seen in overlapping tiles, which bounds the memory
# The first pass only has to find the anatomy, so it looks at every third slice, row and column of its result.
LOCATING_STEP = 3


def stacked(slabs: Tensor) -> Tensor:
    """A batch of (channel, slice, row, column) as a 2D network takes it: each channel's slices in turn."""
    return slabs.flatten(1, -3).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def slab_chunks(
    volume: Tensor, network: Network, patch: Sequence[int], stride: int, step: int = 1, pixels: int = CPU_PIXELS
) -> Iterator[Tensor]:
    """The probabilities by class of every `step`th slice, a few at a time. Each is seen whole with its neighbours.

    Args:
        patch: the slices, rows and columns of a training slab. A smaller slice is padded to it.
        stride: what the network's rows and columns must be multiples of.
        pixels: how many a batch may have.
    """
    slices, rows, columns = volume.shape[1:]
    height, width = (
        stride * math.ceil(max(size, least) / stride) for size, least in zip((rows, columns), patch[1:], strict=True)
    )
    top, left = (height - rows) // 2, (width - columns) // 2
    sides = (left, width - columns - left, top, height - rows - top)
    padded = torch.stack([F.pad(channel, sides, value=float(channel.min())) for channel in volume])

    reach = patch[0] // 2
    middles = torch.arange(0, slices, step, device=volume.device)
    neighbours = (middles[:, None] + torch.arange(-reach, reach + 1, device=volume.device)).clamp(0, slices - 1)
    for indices in neighbours.split(max(1, pixels // (height * width))):
        logits = _in_tiles(network, stacked(padded[:, indices].transpose(0, 1)))
        yield logits[..., top : top + rows, left : left + columns].float().contiguous().softmax(dim=1).transpose(0, 1)


@torch.no_grad()
def patch_chunks(volume: Tensor, network: Network, patch: Sequence[int], step: int = 1) -> Iterator[Tensor]:
    """As `slab_chunks`, for a 3D network. Its patches overlap by half.

    MONAI's sliding window would hold every class of the whole volume, so it is given one band of slices at a time.
    """
    slices, depth = volume.shape[1], patch[0]
    starts = [*range(0, slices - depth, max(1, depth // 2)), max(0, slices - depth)]
    air = volume.amin(dim=(1, 2, 3), keepdim=True)  # with which MONAI's padding of 0 is to be filled
    tent = torch.arange(1, min(depth, slices) + 1, device=volume.device)[:, None, None]
    pending = None
    for start, end in zip(starts, [*starts[1:], slices], strict=True):
        band = (volume[:, start : start + depth] - air)[None]
        logits = sliding_window_inference(band, patch, 1, lambda each: network(each + air), 0.5, "gaussian")
        sums = torch.as_tensor(logits)[0].float().softmax(dim=0) * torch.minimum(tent, tent.flip(0))
        if pending is not None:
            sums[:, : pending.shape[1]] += pending
        done, pending = sums[:, -start % step : end - start : step], sums[:, end - start :]
        if done.shape[1]:
            yield done / done.sum(dim=0)


def joined(chunks: Iterator[Tensor]) -> Tensor:
    """Those of all slices. In memory they stay slice by slice."""
    return torch.cat([chunk.transpose(0, 1) for chunk in chunks]).transpose(0, 1)


def _in_tiles(network: Network, slabs: Tensor) -> Tensor:
    if math.prod(slabs.shape[2:]) <= 2 * TILE**2:
        return network(slabs)
    size = [min(TILE, side) for side in slabs.shape[2:]]
    return torch.as_tensor(sliding_window_inference(slabs, size, 1, network, 0.125, "gaussian"))


def centre_of(chunks: Iterator[Tensor], spacing: Sequence[float], structures: Sequence[Usual]) -> list[float]:
    """The voxel at the centre of the structures, from the probabilities of every `LOCATING_STEP`th slice."""
    coarse = joined(chunk[:, :, ::LOCATING_STEP, ::LOCATING_STEP].clone() for chunk in chunks).cpu().numpy()
    centre = vote_for_centre(coarse, LOCATING_STEP * np.array(spacing), structures)
    return [float(LOCATING_STEP * index) for index in centre]


def in_background(probabilities: Tensor, box: Box, shape: Sequence[int]) -> Tensor:
    """Those of a box, in a volume of this shape that is background elsewhere."""
    result = probabilities.new_zeros((len(probabilities), *shape))
    result[0] = 1
    result[(slice(None), *box)] = probabilities
    return result
