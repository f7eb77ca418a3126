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

from scanbridge.errors import UserError
from scanbridge.io.formats import NIFTI, is_picture, suffix_of
from scanbridge.io.nifti import from_nifti, nifti_header
from scanbridge.io.scan import IN_MEMORY, Scan, as_volume, checked, from_itk, modality_code
from scanbridge.io.writing import nifti_like


def as_scan(image: Any, affine: Any = None) -> Scan | Path:
    """What `LoadScand` takes. An array is a volume with its `affine`, or without one a picture in rows and columns."""
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, nib.Nifti1Image):
        return checked(from_nifti(image, IN_MEMORY), IN_MEMORY)
    if isinstance(image, sitk.Image):
        return checked(from_itk(image, IN_MEMORY), IN_MEMORY)
    modality = None
    if isinstance(image, MetaTensor):
        modality = modality_code(str(image.meta.get("modality") or image.meta.get("0008|0060")))
        image, affine = image[0] if _has_channel(image) else image, image.affine
    voxels = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    if voxels.ndim == 2 and affine is None:
        return Scan(as_volume(voxels.T, IN_MEMORY), np.eye(4), is_picture=True)
    if np.shape(affine) != (4, 4):
        raise UserError(
            "An array does not say how large its voxels are, nor where left and right lie. "
            "Give its 4 × 4 affine to RAS millimetres, or a path, or a nibabel, SimpleITK or MONAI image."
        )
    return checked(Scan(as_volume(voxels, IN_MEMORY), np.array(affine, dtype=float), modality=modality), IN_MEMORY)


def _has_channel(image: MetaTensor) -> bool:
    return image.ndim == 4 and image.shape[0] == 1


def like(scan: Scan, image: Any) -> Any:
    """A result as the kind of object that its input was. A path gives a nibabel image, or a picture's array."""
    voxels = scan.voxels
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
        return MetaTensor(values.reshape(image.shape), affine=image.affine.clone())
    return voxels[..., 0].T if scan.is_picture else voxels.reshape(np.shape(image))
