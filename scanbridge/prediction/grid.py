"""Where a prediction's voxels lie in their scan, and the way back to that scan's own grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import nibabel as nib
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scanbridge.io.scan import Scan
from scanbridge.planning.contract import Plane, turn_into
from scanbridge.prediction.likeliest import likeliest
from scanbridge.prediction.probabilities import Probabilities


@dataclass(frozen=True)
class Grid:
    """It spans the scan from edge to edge, at any resolution, and is indexed slice, row, column.

    Attributes:
        scan: has the scan's shape, affine and other facts. Its voxels are not kept.
        plane: that of the slices, or None for a scan without anatomical axes.
        spacing: in the unit of the structures' anatomy.
        any_angle: whether the anatomy may lie at any angle in that plane.
    """

    scan: Scan
    plane: Plane | None
    spacing: Sequence[float]
    any_angle: bool = False
    is_oct: bool = False

    @classmethod
    def of(cls, scan: Scan) -> Grid:
        """The scan's own voxels, in axial slices."""
        plane: Plane | None = None if scan.is_picture or scan.is_oct else "axial"
        spacing = scan.spacing[np.argsort(turn_into(plane, scan.affine)[:, 0])]
        facts = replace(scan, voxels=hollow(scan.shape), has_size=scan.has_size and not scan.is_picture)
        return cls(facts, plane, tuple(spacing.tolist()), is_oct=scan.is_oct)

    @property
    def millilitres(self) -> float:
        """Of a voxel."""
        return float(np.prod(self.spacing)) / 1000

    @property
    def full_shape(self) -> list[int]:
        """The scan's, along this grid's axes."""
        return [self.scan.shape[int(axis)] for axis in turn_into(self.plane, self.scan.affine, back=True)[:, 0]]

    def sliced(self, volume: np.ndarray) -> np.ndarray:
        """From the scan's axes to this grid's. They are the last three."""
        return _turned(volume, turn_into(self.plane, self.scan.affine))

    def unsliced(self, volume: np.ndarray) -> np.ndarray:
        return _turned(volume, turn_into(self.plane, self.scan.affine, back=True))

    def with_voxels(self, volume: np.ndarray) -> Scan:
        """A volume of `full_shape`, in the scan's space."""
        return replace(self.scan, voxels=self.unsliced(volume).copy(order="K")[None], channels=(), stored_as=None)


def hollow(shape: Sequence[int]) -> np.ndarray:
    """Voxels that only say their shape, and take no memory."""
    return np.broadcast_to(np.uint8(0), (1, *shape))


def _turned(volume: np.ndarray, turn: np.ndarray) -> np.ndarray:
    first, last = (0, 1, 2), (-3, -2, -1)
    return np.moveaxis(nib.orientations.apply_orientation(np.moveaxis(volume, last, first), turn), first, last)


def likeliest_classes(probabilities: Probabilities, size: Sequence[int]) -> Tensor:
    """The argmax of trilinearly resized probabilities, slice by slice.

    A structure can win only beside a voxel where it beats the background, so only the box around those is resized.
    """
    down, along = (_linear_weights(old, new) for old, new in zip(probabilities.shape[1:], size[1:], strict=True))
    mask = torch.from_numpy(np.zeros(size, np.uint8))  # whose empty parts, unlike PyTorch's, are never written
    for index, plane in enumerate(_planes(probabilities, size[0])):
        contested = (plane[1:] > plane[0]).any(dim=0).float()
        rows, columns = _span(down @ contested.sum(dim=1)), _span(along @ contested.sum(dim=0))
        above, beside = _span(down[rows].sum(dim=0)), _span(along[columns].sum(dim=0))  # what those are made from
        mask[index, rows, columns] = likeliest(down[rows, above] @ plane[:, above, beside] @ along[columns, beside].T)
    return mask


def in_percent(shares: Tensor, size: Sequence[int]) -> Tensor:
    """A volume from 0 to 1, resized trilinearly, as bytes from 0 to 100."""
    planes = _planes(Probabilities.of(shares[None]), size[0])
    resized = (F.interpolate(plane[None], tuple(size[1:]), mode="bilinear")[0] for plane in planes)
    return torch.cat([(100 * plane).round().byte() for plane in resized])


def _planes(probabilities: Probabilities, slices: int) -> Iterator[Tensor]:
    for weights in _linear_weights(probabilities.shape[0], slices):
        near = _span(weights)
        yield (probabilities[(near,)].dense() * weights[near, None, None]).sum(dim=1)


def _linear_weights(old: int, new: int) -> Tensor:
    """The matrix that resizes one axis."""
    return F.interpolate(torch.eye(old)[None], new, mode="linear")[0].T.contiguous()


def _span(weights: Tensor) -> slice:
    indices = weights.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)
