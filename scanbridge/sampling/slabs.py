"""Random batches of patches. A slab is a thin patch, of which only the middle slice is labelled."""

from __future__ import annotations

from functools import partial
from typing import cast

import numpy as np
import torch
from monai.transforms import Randomizable

from scanbridge.common.errors import UserError
from scanbridge.common.masks import nearest_of
from scanbridge.devices import to_device
from scanbridge.planning.field import field_box
from scanbridge.planning.plan import Plan
from scanbridge.portable.field import Box
from scanbridge.sampling.cache import Volume, VolumeCache

# A slab is cut this much larger than the patch, to leave room for rotating, zooming and shifting it.
CANVAS = 1.5
BEYOND = -1  # in place of a slice's index: it lies outside, and is padding


class SlabSampler:
    """Draws batches from cached volumes. A batch depends on the generator given alone, so runs resume exactly.

    Where the plan has a common field, a slab comes from that box around its volume's `centres` entry: the labels'
    centre, or for an unlabelled volume wherever it was located. Once a teacher sets `labelled`, only those volumes
    are drawn, with its labels. Those in `withheld` are never drawn.

    Args:
        transform: turns a batch of oversized slabs into patches. It is given the labels of all their slices.
        appearance: a further transform of the patches.
        foreground_share: of slabs centred on a random structure's voxel.
        foreground_channel: the only structure to centre on, if there is one.
        whole_scan_share: of slabs that ignore the common field, from which a network learns to locate it.
    """

    def __init__(
        self,
        dataset: VolumeCache,
        plan: Plan,
        transform: Randomizable,
        batch_size: int,
        foreground_share: float = 0.0,
        foreground_channel: int | None = None,
        whole_scan_share: float = 0.0,
        appearance: Randomizable | None = None,
    ) -> None:
        self.dataset, self.geometry, self.transform, self.batch_size = dataset, plan.geometry, transform, batch_size
        self.foreground_share, self.whole_scan_share = foreground_share, whole_scan_share
        self.foreground_channel = foreground_channel
        self.appearance = appearance
        self._unlabelled = torch.zeros(len(dataset), plan.classes, dtype=torch.bool)
        for row, item in zip(self._unlabelled, dataset.data, strict=True):
            row[list(item["labelling"].unlabelled) if "labelling" in item else []] = True
        self.centres: dict[int, list[float]] = {}
        self.labelled: dict[int, Volume] = {}
        self.withheld: list[int] = []
        dataset.fill()

    def batch(
        self, random: np.random.RandomState, device: torch.device, domain: str | None = None
    ) -> dict[str, torch.Tensor]:
        """From all volumes, or from one domain's.

        `image` is (batch, channel, slice, row, column), which `stacked` joins for a 2D network. `label` is
        (batch, 1, slice, row, column), or a slab's middle slice as (batch, 1, row, column). `unlabelled` marks the
        classes that each patch's source omits.
        """
        items = ((index, item) for index, item in enumerate(self.dataset.data) if index not in self.withheld)
        indices = list(self.labelled) or [index for index, item in items if domain in (None, item.get("domain"))]
        if not indices:
            raise UserError("There are no scans to train on. Name them as dataset_dir and target_dir.")
        drawn = [indices[draw] for draw in random.randint(len(indices), size=self.batch_size)]
        canvases = self._canvases(self._volume(drawn[0]), device)
        for index, *slab in zip(drawn, *(canvas.numpy() for canvas in canvases.values()), strict=True):
            self._cut_slab(index, random, *slab)
        batch = {key: to_device(canvas, device) for key, canvas in canvases.items()}
        for transform in filter(None, (self.transform, self.appearance)):
            batch = transform.set_random_state(state=random)(batch)  # type: ignore[operator]
        if self._unlabelled.any():
            batch["unlabelled"] = to_device(self._unlabelled[drawn], device)
        if "label" in batch:
            label, middle = batch["label"], self.geometry.patch[0] // 2
            batch["label"] = label.narrow(1, middle, 1) if self.geometry.slab else label[:, None]
        return batch

    def box(self, index: int) -> Box:
        """The part of a volume that lies in the common field."""
        volume = self._volume(index)
        return field_box(volume.shape, self.geometry, self.centres.get(index, volume.centre))

    def _volume(self, index: int) -> Volume:
        return self.labelled.get(index) or self.dataset.volume(index)

    def _canvases(self, volume: Volume, device: torch.device) -> dict[str, torch.Tensor]:
        """Empty, and where a GPU can fetch them from, so that each voxel is copied once."""
        shape = [2 * round(CANVAS * side / 2) for side in self.geometry.patch]
        shape[0] = self.geometry.patch[0] if self.geometry.slab else shape[0]  # a slab is warped within its plane
        empty = partial(torch.empty, pin_memory=device.type == "cuda")
        image = {"image": empty(self.batch_size, len(volume.air), *shape, dtype=torch.float32)}
        return image if volume.label is None else image | {"label": empty(self.batch_size, *shape, dtype=torch.int16)}

    def _cut_slab(
        self, index: int, random: np.random.RandomState, image: np.ndarray, label: np.ndarray | None = None
    ) -> None:
        """Fill the canvases from a random place in a volume."""
        volume = self._volume(index)
        whole = random.rand() < self.whole_scan_share
        box = tuple(slice(0, size) for size in volume.shape) if whole else self.box(index)
        middle, *centre = self._position(volume, box, random)
        if self.geometry.slab:
            slices = self._slab_around(middle, volume, box)
            # The other slices' labels guide augmentation, for which a neighbour's is better than none.
            labelled = slices if volume.drawn is None else nearest_of(volume.drawn, slices)
        else:
            slices = labelled = middle - image.shape[1] // 2 + np.arange(image.shape[1])
            slices[(slices < box[0].start) | (slices >= box[0].stop)] = BEYOND
        for canvas, voxels, air in zip(image, volume.image, volume.air, strict=True):
            _cut(canvas, voxels, slices, box, centre, air)
        if label is not None:
            _cut(label, cast(np.ndarray, volume.label), labelled, box, centre, 0)

    def _slab_around(self, middle: int, volume: Volume, box: Box) -> np.ndarray:
        """Its slices. At the end of the box the last one is repeated."""
        if volume.drawn is not None:  # only the middle slice enters the loss
            inside = volume.drawn[(box[0].start <= volume.drawn) & (volume.drawn < box[0].stop)]
            middle = int(nearest_of(inside, np.array(middle))) if len(inside) else middle
        reach = self.geometry.patch[0] // 2
        middle = reach if volume.shape[0] == 2 * reach + 1 else middle  # a ready-made slab is labelled in its middle
        return np.clip(np.arange(middle - reach, middle + reach + 1), box[0].start, box[0].stop - 1)

    def _position(self, volume: Volume, box: Box, random: np.random.RandomState) -> list[int]:
        """Where to centre a slab, such that its patch stays inside the box, or is centred on a smaller box."""
        start, stop = np.array([(side.start, side.stop) for side in box]).T
        margin = np.minimum(self.geometry.labelled_patch, stop - start)
        lowest, highest = start + margin // 2, stop - (margin + 1) // 2
        structures = [points for channel, points in volume.points.items() if self.foreground_channel in (None, channel)]
        if structures and random.rand() < self.foreground_share:
            points = structures[random.randint(len(structures))]
            position = np.clip(points[random.randint(len(points))], lowest, highest)
        else:
            # Drawn over the whole box and then moved inside, or else the outskirts would hardly ever be seen.
            position = np.clip(random.randint(start, stop), lowest, highest)
        return [int(index) for index in position]

    def state_dict(self) -> dict[str, dict[int, list[float]]]:
        return {"centres": self.centres}

    def load_state_dict(self, state: dict[str, dict[int, list[float]]]) -> None:
        self.centres = state["centres"]


def _cut(canvas: np.ndarray, voxels: np.ndarray, slices: np.ndarray, box: Box, centre: list[int], fill: float) -> None:
    inside, placed = [], []
    for side, middle, length in zip(box[1:], centre, canvas.shape[1:], strict=True):
        corner = middle - length // 2
        start, stop = max(corner, side.start), min(corner + length, side.stop)
        inside.append(slice(start, stop))
        placed.append(slice(start - corner, stop - corner))
    for plane, index in zip(canvas, slices, strict=True):
        plane.fill(fill)
        if index != BEYOND:
            plane[tuple(placed)] = voxels[(index, *inside)]
