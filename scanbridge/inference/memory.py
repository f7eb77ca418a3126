"""Images that are already in memory: nibabel's, SimpleITK's, MONAI's `MetaTensor`, and arrays."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
import torch
from monai.data import MetaTensor

from scanbridge.common.errors import UserError
from scanbridge.io.formats import NIFTI, is_picture, suffix_of
from scanbridge.io.pictures.files import from_pixels
from scanbridge.io.reading import Source
from scanbridge.io.scan import COLOURS, IN_MEMORY, Scan, channels_first, checked, from_itk, modality_code
from scanbridge.io.volumes.nifti import from_nifti, nifti_header, nifti_like

MOST_CHANNELS = 16  # A tensor's first axis is one of space if it is longer.


def as_source(image: Any, affine: Any = None) -> Source | list[Source]:
    """What `LoadScand` takes. A list has an image for each channel."""
    if not isinstance(image, list | tuple):
        return _as_scan(image, affine)
    if not image:
        raise UserError("The list of images is empty. Give one for each channel.")
    return [_as_scan(channel, affine) for channel in image]


def _as_scan(image: Any, affine: Any) -> Source:
    """An array is a volume with its `affine`, or without one a picture in rows, columns and any colours."""
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, nib.Nifti1Image):
        return checked(from_nifti(image, IN_MEMORY), IN_MEMORY)
    if isinstance(image, sitk.Image):
        return checked(from_itk(image, IN_MEMORY), IN_MEMORY)
    if isinstance(image, MetaTensor):
        return checked(_from_tensor(image), IN_MEMORY)
    voxels = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    if affine is None and voxels.ndim == 2:
        return Scan(channels_first(voxels.T, IN_MEMORY), np.eye(4), is_picture=True)
    if affine is None and voxels.shape[2:] in ((3,), (4,)):
        return from_pixels(voxels[..., :3])
    if np.shape(affine) != (4, 4):
        raise UserError(
            "An array does not say how large its voxels are, nor where left and right lie. "
            "Give its 4 × 4 affine to RAS millimetres, or a path, or a nibabel, SimpleITK or MONAI image."
        )
    return checked(Scan(channels_first(voxels, IN_MEMORY), np.array(affine, dtype=float)), IN_MEMORY)


def _from_tensor(image: MetaTensor) -> Scan:
    voxels = np.asarray(image.detach().cpu())
    names = COLOURS if _has_channels(image) and image.ndim == len(image) == 3 else ()
    voxels = voxels.reshape((*voxels.shape, 1)[:4]) if _has_channels(image) else channels_first(voxels, IN_MEMORY)
    modality = modality_code(str(image.meta.get("modality") or image.meta.get("0008|0060")))
    return Scan(voxels, np.array(image.affine, dtype=float), modality=modality, channels=names)


def _has_channels(image: MetaTensor) -> bool:
    """Whether its first axis holds channels. `LoadImage` alone leaves a file's further axis last."""
    loaded = tuple(np.ravel(image.meta.get("spatial_shape", ())))
    if image.ndim == 4:
        return len(image) == 1 or (len(image) <= MOST_CHANNELS and loaded != image.shape[:3])
    return image.ndim == 3 and loaded == image.shape[1:]


def like(scan: Scan, image: Any) -> Any:
    """A result as the kind of object that its input was. A path gives a nibabel image, or a picture's array."""
    voxels = scan.volume
    if isinstance(image, list | tuple):
        return like(scan, image[0])
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        if suffix_of(path) in NIFTI:
            return nifti_like(voxels, nifti_header(path))
        return voxels[..., 0].T if is_picture(path) else nib.Nifti1Image(voxels, scan.affine)
    if isinstance(image, nib.Nifti1Image):
        return nifti_like(voxels, image)
    if isinstance(image, sitk.Image):
        itk = sitk.GetImageFromArray(voxels.reshape(image.GetSize()).T, isVector=False)
        itk.CopyInformation(image)
        return itk
    if isinstance(image, MetaTensor):
        values = voxels.astype(np.int32) if voxels.dtype == np.uint16 else voxels  # PyTorch barely knows uint16
        return MetaTensor(
            values.reshape((1, *image.shape[1:]) if _has_channels(image) else image.shape), affine=image.affine.clone()
        )
    return voxels[..., 0].T if scan.is_picture else voxels.reshape(np.shape(image))
