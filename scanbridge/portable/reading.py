"""Finding and reading a standalone bundle's scans, with MONAI's own readers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor, PILReader
from monai.transforms import LoadImaged, Transform
from monai.utils import ensure_tuple
from PIL import Image, ImageOps

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")


def list_scans(dataset_dir: str | None, several_channels: bool = False) -> list[dict[str, Any]]:
    """One file, or those in a folder. With `several_channels`, case_0000 and case_0001 are one scan."""
    if dataset_dir is None:
        return []  # the Model Zoo checks a bundle without any data
    path = Path(str(dataset_dir)).expanduser()
    cases: dict[str, list[str]] = {}
    names = set()
    for file in [path] if path.is_file() else sorted(path.glob("[!.]*")):
        if suffix := next((each for each in PICTURES + VOLUMES if file.name.lower().endswith(each)), None):
            name = file.name[: -len(suffix)]
            if name in names:
                raise ValueError(f"{file}: another scan has the same name, and so would its mask. Rename one.")
            names.add(name)
            cases.setdefault(re.sub(r"_\d{4}$", "", name) if several_channels else name, []).append(str(file))
    if not cases:
        raise ValueError(f"{path}: is no scan, and holds none. Give files that end in {', '.join(VOLUMES + PICTURES)}.")
    return [{"image": files if files[1:] else files[0]} for files in cases.values()]


def require_scans(scans: Sequence[Any]) -> None:
    """MONAI would only warn."""
    if not scans:
        raise ValueError("There are no scans to work on. Name a file or a folder as --dataset_dir.")


def mask_suffix(scans: Sequence[Mapping[str, Any]]) -> str:
    files = [file for scan in scans for file in ensure_tuple(scan["image"])]
    return ".png" if all(file.lower().endswith(PICTURES) for file in files) else ".nii.gz"


class UprightPictureReader(PILReader):
    """Reads a picture in colour or grey, turned as viewers show it."""

    def __init__(self, colour: bool) -> None:
        super().__init__(converter=self._converted)
        self.colour = colour

    def verify_suffix(self, filename: Any) -> bool:
        return all(str(file).lower().endswith(PICTURES) for file in filename)

    def _converted(self, file: Any) -> Image.Image:
        if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # a camera's JPEG with its own preview
            raise ValueError(f"{file.filename}: holds several pictures. Save them one a file, or as NIfTI.")
        picture = ImageOps.exif_transpose(file)
        assert picture is not None
        if picture.getbands() in (("L",), ("I",), ("F",)):  # grey already, perhaps with more bits than `convert` keeps
            return picture
        return picture.convert("RGB" if self.colour else "L")

    def _get_meta_dict(self, img: Image.Image) -> dict[str, Any]:
        return {}  # MONAI's has a `format` of None by now, which cannot be put in a batch


class LoadPictured(LoadImaged):
    """`LoadImaged` with that reader for pictures."""

    def __init__(self, keys: str, colour: bool, **options: Any) -> None:
        super().__init__(keys, **options)
        self.register(UprightPictureReader(colour))


class TakeChannelsd(Transform):
    """Make `image` a volume of the model's channels, in which voxels without a value are the darkest.

    Args:
        stored: how many channels the training scans had.
        used: those that the network takes. A scan may also hold these alone.
    """

    def __init__(self, stored: int = 1, used: Sequence[int] = (0,)) -> None:
        self.stored, self.used = stored, list(used)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        voxels, path = image.as_tensor(), image.meta["filename_or_obj"]
        if len(voxels) not in (self.stored, len(self.used)) or voxels.shape[4:].numel() > 1:
            raise ValueError(
                f"{path}: has {len(voxels) * voxels.shape[4:].numel()} channels or time points, and the model takes "
                f"{len(self.used)}. Give it those that docs/README.md lists."
            )
        voxels = voxels[self.used] if len(voxels) == self.stored else voxels.clone()
        voxels = voxels.reshape((*voxels.shape, 1)[:4])
        for channel in voxels:
            if not (is_measured := channel.isfinite()).all():
                channel[~is_measured] = channel[is_measured].min()
        affine = torch.as_tensor(image.affine, dtype=torch.float64)
        # A picture's mask has a third axis too. MONAI Label would otherwise take its channel for one.
        grid = {"affine": affine, "original_affine": affine, "spatial_shape": np.array(voxels.shape[1:])}
        return {**data, "image": MetaTensor(voxels, meta=image.meta | grid)}


class RequireHounsfieldd(Transform):
    """Refuse a scan without negative values in these channels, which would silently get a poor mask as a CT."""

    def __init__(self, channels: Sequence[int]) -> None:
        self.channels = channels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if any(data["image"][channel].min() >= 0 for channel in self.channels):
            raise ValueError(
                f"{data['image'].meta['filename_or_obj']}: has no negative values, so it is no CT in Hounsfield units. "
                "Undo any scaling or offset, so that air is -1000 and water 0. If it is one, add --check_units False."
            )
        return dict(data)
