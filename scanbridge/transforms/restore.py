from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch.nn import functional as F

from scanbridge.metrics.likeliest import likeliest
from scanbridge.planning.plan import Geometry, Plan

Resize = Callable[[torch.Tensor, Sequence[int]], torch.Tensor]


class RestoreGridd(Transform):
    """Turn `pred`, class probabilities on the plan's grid, into uint8 channel indices on the input's own grid.

    It needs only the geometry that `LoadScand` noted. `Invertd` would need the very instances that preprocessed the
    scan, which MONAI Label rebuilds, and would hold all classes at full size at once.
    """

    def __init__(self, plan: Plan) -> None:
        self.geometry = plan.geometry

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta = data["image"].meta
        probabilities = torch.as_tensor(data["pred"]).as_subclass(torch.Tensor).float().cpu()
        voxels = on_input_grid(probabilities, meta, self.geometry, likeliest_classes)
        affine = torch.from_numpy(np.array(meta["original_affine"]))
        return {**data, "pred": MetaTensor(voxels[None], meta=meta | {"affine": affine})}


def on_input_grid(values: torch.Tensor, meta: Mapping[str, Any], geometry: Geometry, resize: Resize) -> np.ndarray:
    """Bring channels on the plan's grid to one volume with the input's size and axes."""
    back = geometry.turn(np.asarray(meta["original_affine"]), back=True)
    resized = resize(values, [int(meta["spatial_shape"][int(axis)]) for axis in back[:, 0]])
    return np.asarray(nib.orientations.apply_orientation(resized.numpy(), back).copy(order="K"))


def likeliest_classes(probabilities: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """The argmax of trilinearly resized probabilities, slice by slice.

    A structure can win only beside a voxel where it beats the background, so only the box around those is resized.
    """
    down, along = (_linear_weights(old, new) for old, new in zip(probabilities.shape[2:], size[1:], strict=True))
    mask = torch.from_numpy(np.zeros(size, np.uint8))  # whose empty parts, unlike PyTorch's, are never written
    for index, plane in enumerate(_planes(probabilities, size[0])):
        contested = (plane[1:] > plane[0]).any(dim=0).float()
        rows, columns = _span(down @ contested.sum(dim=1)), _span(along @ contested.sum(dim=0))
        above, beside = _span(down[rows].sum(dim=0)), _span(along[columns].sum(dim=0))  # what those are made from
        mask[index, rows, columns] = likeliest(down[rows, above] @ plane[:, above, beside] @ along[columns, beside].T)
    return mask


def in_percent(shares: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """One channel from 0 to 1, resized trilinearly, as bytes from 0 to 100."""
    planes = (F.interpolate(plane[None], tuple(size[1:]), mode="bilinear") for plane in _planes(shares, size[0]))
    return torch.cat([(100 * plane[0]).round().byte() for plane in planes])


def _planes(values: torch.Tensor, slices: int) -> Iterator[torch.Tensor]:
    for weights in _linear_weights(values.shape[1], slices):
        near = _span(weights)
        yield (values[:, near] * weights[near, None, None]).sum(dim=1)


def _linear_weights(old: int, new: int) -> torch.Tensor:
    """The matrix that resizes one axis."""
    return F.interpolate(torch.eye(old)[None], new, mode="linear")[0].T.contiguous()


def _span(weights: torch.Tensor) -> slice:
    indices = weights.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)
