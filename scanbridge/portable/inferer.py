"""A standalone bundle's inferer. MONAI's `SliceInferer` would show the network no neighbouring slices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from .field import Usual, box_around, is_wider
from .slabs import LOCATING_STEP, Network, centre_of, in_background, joined, slab_chunks


class Cascade(nn.Module):
    """Two networks as one. Calling it calls the segmenter, and the inferer first finds the field with the locator."""

    def __init__(self, locator: nn.Module, segmenter: nn.Module) -> None:
        super().__init__()
        self.locator, self.segmenter = locator, segmenter

    def forward(self, slabs: Tensor) -> Tensor:
        return self.segmenter(slabs)  # type: ignore[no-any-return]


class SlabInferer(Inferer):
    """Class probabilities for volumes of any size. `slab_chunks` explains `patch` and `stride`.

    Args:
        field: the size in voxels of the box that the network was trained on. A wider scan gets two passes: one over all
            of it to locate that box, and one on the box.
        spacing, structures: the grid's, in millimetres, and the `Usual` of each class, by which the field is located.
    """

    def __init__(
        self,
        patch: Sequence[int],
        stride: int,
        field: Sequence[int] | None = None,
        spacing: Sequence[float] = (),
        structures: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.patch, self.stride, self.field, self.spacing = patch, stride, field, spacing
        self.structures = [Usual(**structure) for structure in structures]

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack([self._segment(volume, network) for volume in inputs.as_subclass(Tensor)])

    def _segment(self, volume: Tensor, network: Network) -> Tensor:
        shape = volume.shape[1:]
        if not is_wider(shape, self.field):
            return self._probabilities(volume, network)
        coarse = slab_chunks(volume, getattr(network, "locator", network), self.patch, self.stride, LOCATING_STEP)
        box = box_around(shape, self.field, centre_of(coarse, self.spacing, self.structures))
        return in_background(self._probabilities(volume[(slice(None), *box)], network), box, shape)

    def _probabilities(self, volume: Tensor, network: Network) -> Tensor:
        return joined(slab_chunks(volume, network, self.patch, self.stride))
