from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch.nn import functional as F

from scanbridge.planning.plan import Plan


class RestoreGridd(Transform):
    """Turn `pred`, class probabilities on the plan's grid, into uint8 channel indices on the input's own grid.

    It needs only the geometry that `LoadScand` noted. `Invertd` would need the very instances that preprocessed the
    scan, which MONAI Label rebuilds, and would hold all classes at full size at once.
    """

    def __init__(self, plan: Plan) -> None:
        self.geometry = plan.geometry

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta = data["image"].meta
        affine = np.asarray(meta["original_affine"])
        back = self.geometry.turn(affine, back=True)
        size = [int(meta["spatial_shape"][int(axis)]) for axis in back[:, 0]]
        mask = likeliest_classes(torch.as_tensor(data["pred"]).as_subclass(torch.Tensor).float().cpu(), size)
        voxels = nib.orientations.apply_orientation(mask.numpy(), back).copy(order="K")
        return {**data, "pred": MetaTensor(voxels[None], meta=meta | {"affine": torch.from_numpy(affine.copy())})}


def likeliest_classes(probabilities: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """The argmax of trilinearly resized probabilities, slice by slice.

    A structure can win only beside a voxel where it beats the background, so only the box around those is resized.
    """
    across, down, along = (_linear_weights(old, new) for old, new in zip(probabilities.shape[1:], size, strict=True))
    mask = torch.zeros(tuple(size), dtype=torch.uint8)
    for index, weights in enumerate(across):
        near = _span(weights)
        plane = (probabilities[:, near] * weights[near, None, None]).sum(dim=1)
        contested = (plane[1:] > plane[0]).any(dim=0).float()
        rows, columns = _span(down @ contested.sum(dim=1)), _span(along @ contested.sum(dim=0))
        mask[index, rows, columns] = (down[rows] @ plane @ along[columns].T).max(dim=0).indices
    return mask


def _linear_weights(old: int, new: int) -> torch.Tensor:
    """The matrix that resizes one axis."""
    return F.interpolate(torch.eye(old)[None], new, mode="linear")[0].T.contiguous()


def _span(weights: torch.Tensor) -> slice:
    indices = weights.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)
