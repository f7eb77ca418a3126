"""Volumes preprocessed once, and memory-mapped from then on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset, MetaTensor

from scanbridge import __version__
from scanbridge.files import PathLike, atomic, digest
from scanbridge.io.formats import content_digest
from scanbridge.planning.plan import Plan

POINTS_PER_STRUCTURE = 500


@dataclass(frozen=True)
class Volume:
    """A scan on the plan's grid.

    Attributes:
        air: its darkest value, with which it is padded.
        points: a sample of each labelled structure's voxel indices.
        centre: the middle of the box around all labelled structures.
    """

    image: np.ndarray
    air: float
    label: np.ndarray | None = None
    points: tuple[np.ndarray, ...] = ()
    centre: np.ndarray | None = None


class VolumeCache(Dataset):
    """A MONAI dataset that stores what `transform` makes of each item.

    An entry is named after the files' contents and the plan, so a stale one is never found. MONAI's
    `PersistentDataset` would load a whole volume for every slab, and `CacheDataset` would hold them all in memory.
    """

    def __init__(self, data: Sequence[dict[str, Any]], transform: Callable, plan: Plan, cache_dir: PathLike) -> None:
        super().__init__(data, transform)
        self.cache_dir = Path(cache_dir)
        geometry = plan.geometry
        self._recipe = [__version__, geometry.plane, geometry.spacing, [(d.name, d.window) for d in plan.domains]]
        self._volumes: dict[int, Volume] = {}

    def key(self, index: int) -> str:
        item = self.data[index]
        files = [content_digest(Path(item[key])) for key in ("image", "label") if item.get(key)]
        return digest([self._recipe, files, item.get("domain"), item.get("channels")])

    def volume(self, index: int) -> Volume:
        if index not in self._volumes:
            self._volumes[index] = self._open(index)
        return self._volumes[index]

    def _open(self, index: int) -> Volume:
        keys = ["image", "label"] if self.data[index].get("label") else ["image"]
        paths = {key: self.cache_dir / f"{self.key(index)}-{key}.npy" for key in keys}
        if not all(path.is_file() for path in paths.values()):
            item = super()._transform(index)
            for key, path in paths.items():
                with atomic(path) as scratch:
                    np.save(scratch, item[key].as_tensor()[0].contiguous().numpy())

        image = np.load(paths["image"], mmap_mode="r")
        if "label" not in paths:
            return Volume(image, float(image.min()))
        label = np.load(paths["label"], mmap_mode="r")
        voxels = np.argwhere(label)
        channels = label[tuple(voxels.T)]
        points = [voxels[channels == channel] for channel in np.unique(channels)]
        sample = tuple(each[:: max(1, len(each) // POINTS_PER_STRUCTURE)].copy() for each in points)
        centre = (voxels.min(axis=0) + voxels.max(axis=0)) / 2 if len(voxels) else None
        return Volume(image, float(image.min()), label, sample, centre)

    def _transform(self, index: int) -> dict[str, torch.Tensor]:
        volume = self.volume(index)
        arrays = {"image": volume.image, "label": volume.label}
        return {key: MetaTensor(np.array(array[None])) for key, array in arrays.items() if array is not None}
