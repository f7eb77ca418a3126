"""Volumes preprocessed once, and memory-mapped from then on."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset, MetaTensor
from monai.transforms import Compose, Transform

from scanbridge import __version__
from scanbridge.common.errors import FOR_A_SCAN, fitting_in_memory
from scanbridge.common.files import PathLike, atomic, digest
from scanbridge.common.masks import bounding_box, drawn_slices, value_counts
from scanbridge.common.ranks import from_writer, is_writer
from scanbridge.data.items import Item, images_of
from scanbridge.data.labels.files import label_digest
from scanbridge.io.formats import content_digest
from scanbridge.planning.plan import Plan

POINTS_PER_STRUCTURE = 500


@dataclass(frozen=True)
class Volume:
    """A scan on the plan's grid. `image` is indexed (channel, slice, row, column), and `label` has no channels.

    Attributes:
        air: each channel's darkest value, with which it is padded.
        points: by class, a sample of each labelled structure's voxel indices.
        centre: the middle of the box around all labelled structures.
        drawn: the indices of the slices that have a label, if others have none.
    """

    image_file: Path
    air: np.ndarray
    label_file: Path | None = None
    points: dict[int, np.ndarray] = field(default_factory=dict)
    centre: np.ndarray | None = None
    drawn: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def image(self) -> np.ndarray:
        return _mapped(self.image_file)

    @property
    def shape(self) -> tuple[int, ...]:
        """Slices, rows and columns."""
        return _header(self.image_file)[2][1:]

    @property
    def label(self) -> np.ndarray | None:
        return _mapped(self.label_file) if self.label_file else None


def _mapped(file: Path) -> np.ndarray:
    """Mapped anew at each use, since a map holds a file open and there may be thousands of pictures."""
    dtype, offset, shape = _header(file)
    return np.asarray(np.memmap(str(file), dtype, "r", offset, shape))


@cache
def _header(file: Path) -> tuple[np.dtype, int, tuple[int, ...]]:
    """Parsing it takes longer than cutting a slab. A file is named after its content, so it never changes."""
    voxels = np.load(file, mmap_mode="r")
    return voxels.dtype, voxels.offset, voxels.shape


def describe_label(label: np.ndarray) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """A volume's `points` and `centre`."""
    points = {}
    for channel in value_counts(label):
        voxels = np.flatnonzero(label == channel)
        sample = voxels[:: max(1, len(voxels) // POINTS_PER_STRUCTURE)]
        points[channel] = np.transpose(np.unravel_index(sample, label.shape))
    return points, np.array([(s.start + s.stop - 1) / 2 for s in bounding_box(label > 0)]) if points else None


def _described(step: Any) -> list[Any]:
    """A transform's class and its plain attributes. MONAI's dictionary transforms keep theirs in an inner one."""
    plain = {name: value for name, value in vars(step).items() if isinstance(value, bool | int | float | str)}
    inner = [_described(value) for value in vars(step).values() if isinstance(value, Transform)]
    return [getattr(step, "__qualname__", type(step).__name__), plain, *inner]


class VolumeCache(Dataset):
    """A MONAI dataset that stores what `transform` makes of each item.

    An entry is named after the release, the transforms, the files' contents and the plan, so a stale one is never
    found. MONAI's `PersistentDataset` would load a whole volume for every slab, and `CacheDataset` would hold
    them all in memory.

    Args:
        variant: tells apart the entries of transforms that make different things of the same files.
    """

    def __init__(
        self, data: Sequence[Item], transform: Callable, plan: Plan, cache_dir: PathLike, variant: str = ""
    ) -> None:
        super().__init__(data, transform)
        steps = Compose([transform]).flatten().transforms
        self.cache_dir = Path(cache_dir) / f"{__version__}-{digest([_described(step) for step in steps])}"
        geometry, domains = (
            plan.geometry,
            [d.model_dump(include={"name", "scaling", "marks", "histogram"}) for d in plan.domains],
        )
        self._recipe = [
            variant,
            geometry.plane,
            geometry.unit,
            geometry.spacing,
            geometry.picture_side,
            plan.channels,
            plan.stored_channels,
            domains,
        ]
        self._volumes: dict[int, Volume] = {}

    def content(self, index: int) -> list[Any]:
        """What an item holds, wherever its files lie."""
        item = self.data[index]
        files = [
            content_digest(*images_of(item)),
            *([label_digest(item["label"])] if item.get("label") else []),
        ]
        labelling = item["labelling"].as_json() if "labelling" in item else None
        return [files, item.get("domain"), labelling, *item.get("channel_names", ())]

    def key(self, index: int) -> str:
        return digest([self._recipe, self.content(index)])

    def fill(self) -> None:
        """Preprocess everything now, so that a bad scan stops a run at its start. Other ranks wait for it."""
        for index in range(len(self) if is_writer() else 0):
            self.volume(index)
        from_writer(None)

    def volume(self, index: int) -> Volume:
        if index not in self._volumes:
            with fitting_in_memory(f"{self.data[index]['image']}:", FOR_A_SCAN):
                self._volumes[index] = self._open(index)
        return self._volumes[index]

    def _open(self, index: int) -> Volume:
        image_file, label_file = (self.cache_dir / f"{self.key(index)}-{key}.npy" for key in ("image", "label"))
        if not image_file.is_file():
            item = super()._transform(index)
            # The image goes last, so that its presence means a whole entry.
            for key, path in (("label", label_file), ("image", image_file)):
                if isinstance(item.get(key), MetaTensor):
                    buffer = io.BytesIO()  # NumPy's own writer does not say that the disk is full
                    voxels = item[key].as_tensor()
                    np.save(buffer, (voxels if key == "image" else voxels[0]).contiguous().numpy())
                    with atomic(path) as scratch:
                        scratch.write_bytes(buffer.getbuffer())

        air = np.array(np.load(image_file, mmap_mode="r").min(axis=(1, 2, 3)))
        if not label_file.is_file():
            return Volume(image_file, air)
        label = np.load(label_file)
        drawn = drawn_slices(label, axis=0)
        is_sparse = 0 < len(drawn) < len(label)
        return Volume(image_file, air, label_file, *describe_label(label), drawn=drawn if is_sparse else None)

    def _transform(self, index: int) -> dict[str, torch.Tensor]:
        volume = self.volume(index)
        arrays = {"image": volume.image, "label": None if volume.label is None else volume.label[None]}
        return {key: MetaTensor(np.array(array)) for key, array in arrays.items() if array is not None}
