"""A standalone bundle's steps onto its network's grid and back, where MONAI has none that does the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Orientationd, Transform
from torch.nn import functional as F

from .grid import spacing_of, stored_axcodes, zoomed_size, zooms_onto
from .reading import PICTURES
from .resizing import resampled
from .scaling import scale


class OrientAsStoredd(Transform):
    """`Orientationd` for pictures and B-scans, whose axes are not the body's, and so are never flipped."""

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        return Orientationd("image", stored_axcodes(data["image"].affine.numpy()), labels=None)(data)


class ScaleChannelsd(Transform):
    """`scalings` has the arguments of `scale` for each channel of `image`."""

    def __init__(self, scalings: Sequence[Mapping[str, Any]]) -> None:
        self.scalings = scalings

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        # Contiguous, so that sums run in one order however the file was stored.
        voxels = data["image"].as_tensor().clone(memory_format=torch.contiguous_format)
        for channel, scaling in zip(voxels.split(1), self.scalings, strict=True):
            scale(channel, **scaling)
        return {**data, "image": MetaTensor(voxels, meta=data["image"].meta)}


class ResampleToGridd(Transform):
    """Resample `image` to `spacing`. `zooms_onto` explains the other arguments."""

    def __init__(self, spacing: Sequence[float], unit: str, dimensions: int, picture_side: float | None) -> None:
        self.spacing, self.unit, self.dimensions, self.picture_side = spacing, unit, dimensions, picture_side

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        path, shape, own = image.meta["filename_or_obj"], image.shape[1:], spacing_of(image.affine.numpy())
        if self.unit == "mm" and path.lower().endswith(PICTURES):
            raise ValueError(f"{path}: the model needs a voxel size, and a picture has none. Save it as NIfTI.")
        size = zoomed_size(shape, zooms_onto(self.spacing, shape, own, self.unit, self.dimensions, self.picture_side))
        if size is None:
            raise ValueError(f"{path}: its spacing, {own}, is far from the model's {self.spacing}. Correct its header.")
        if min(shape[1:]) == 1:
            raise ValueError(f"{path}: is one slice across the model's plane. Give the whole volume.")
        return {**data, "image": resampled(image, size)}


class MaskOnInputGridd(Transform):
    """Turn `pred` from probabilities on the network's grid into the likeliest class on the scan's own.

    It resizes one class at a time. `Invertd` and `AsDiscreted` would hold all of them at the scan's full size.

    Args:
        axcodes: the orientation that the network saw, or None after `OrientAsStoredd`.
    """

    def __init__(self, axcodes: str | None) -> None:
        self.axcodes = axcodes

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta = data["image"].meta
        affine, shape = np.array(meta["original_affine"]), [int(side) for side in meta["spatial_shape"]]
        seen = nib.orientations.axcodes2ornt(self.axcodes or stored_axcodes(affine))
        back = nib.orientations.ornt_transform(seen, nib.io_orientation(affine))
        size = [shape[int(axis)] for axis in back[:, 0]]

        best, mask = torch.zeros(size), torch.zeros(size, dtype=torch.uint8)
        for number, small in enumerate(data["pred"].as_subclass(torch.Tensor).cpu()):
            probability = F.interpolate(small[None, None], size, mode="trilinear")[0, 0]
            mask.masked_fill_(probability > best, number)
            torch.maximum(best, probability, out=best)
        voxels = nib.orientations.apply_orientation(mask.numpy(), back)[None].copy()
        return {**data, "pred": MetaTensor(voxels, meta=meta | {"affine": torch.from_numpy(affine)})}
