from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch.nn import functional as F

from scanbridge.planning.plan import Plan

VALUES_AT_ONCE = 2**23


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
        slices, rows, columns = (int(meta["spatial_shape"][int(axis)]) for axis in back[:, 0])

        probabilities = torch.as_tensor(data["pred"]).as_subclass(torch.Tensor).float()
        probabilities = F.interpolate(probabilities[None], (slices, *probabilities.shape[2:]), mode="trilinear")[0]
        chunks = probabilities.transpose(0, 1).split(max(1, VALUES_AT_ONCE // (len(probabilities) * rows * columns)))
        mask = torch.cat([F.interpolate(c, (rows, columns), mode="bilinear").max(dim=1).indices.byte() for c in chunks])

        voxels = nib.orientations.apply_orientation(mask.cpu().numpy(), back).copy()
        return {**data, "pred": MetaTensor(voxels[None], meta=meta | {"affine": torch.from_numpy(affine.copy())})}
