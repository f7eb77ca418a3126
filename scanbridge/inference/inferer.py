"""Running a plan's network over a whole volume."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from scanbridge.devices import has_bfloat16, pixels_at_once
from scanbridge.inference.views import Network, along, second_view
from scanbridge.io.scan import Scan
from scanbridge.metrics.confidence import familiarity
from scanbridge.metrics.pieces import has_blank_slices
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.contract import affine_of
from scanbridge.planning.field import field_box, is_wider_than_field, usual_places
from scanbridge.planning.plan import Plan
from scanbridge.portable.field import Box
from scanbridge.portable.slabs import LOCATING_STEP, centre_of, patch_chunks, slab_chunks
from scanbridge.prediction import Grid, Prediction, Probabilities
from scanbridge.prediction.grid import hollow

WHOLE: Box = (slice(None),)
MIRROR_STEP, MIRROR_MARGIN = 4, 0.05


class SlabInferer(Inferer):
    """Predictions for volumes of any size, which are indexed (channel, slice, row, column).

    A 2D network sees each slice whole, with its neighbours, which MONAI's `SliceInferer` does not give it. A 3D one
    goes through MONAI's sliding window. A scan wider than the plan's common field gets two passes: one over all of it
    to locate the field, and one on the field, framed as in training.

    Args:
        amp: whether to compute in bfloat16, or None to do so where the device can. Masks are drawn without it, so
            that they are the same on every machine.
    """

    def __init__(self, plan: Plan, amp: bool | None = False) -> None:
        self.plan, self.stride, self.amp = plan, stride_of(plan), amp

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> list[Prediction]:
        """The preprocessing leaves the route, the domain and the scan's own grid in the metadata of `inputs`."""
        meta = getattr(inputs, "meta", {})
        return [self._checked(volume, network, meta) for volume in inputs.as_subclass(Tensor)]

    def _checked(self, volume: Tensor, network: Network, meta: Mapping[str, Any]) -> Prediction:
        route, geometry = int(meta.get("route", 0)), self.plan.geometry
        box = self._field(volume, network, route)
        judge = self.plan.domain(meta["domain"]).judge_route if "domain" in meta else None
        prediction = self.opinions(volume, network, route, box, along(network, judge) if judge else None)
        # Training has shown the network some scans mirrored or turned over, and then it has no preference.
        axes = [] if geometry.any_angle else [1] if geometry.mirror else [1, 2]
        mirrored = tuple(axis for axis in axes if self._prefers_mirrored(volume, prediction, box, network, route, axis))
        prediction = replace(prediction, mirrored=mirrored, has_blank_slices=has_blank_slices(volume))
        if "domain" not in meta:
            return prediction
        domain, grid = self.plan.domain(meta["domain"]), replace(prediction.grid, scan=self._scan_of(meta))
        return replace(
            prediction,
            grid=grid,
            opinions=tuple(replace(opinion, grid=grid) for opinion in prediction.opinions),
            domain=domain.name,
            usual_confidence=domain.usual_confidence,
            dice_if_agreed=domain.dice_if_agreed,
            flags=(meta["misfit"],) if meta["misfit"] else (),
            windows=[scaling.window for scaling in domain.scalings],
        )

    def _scan_of(self, meta: Mapping[str, Any]) -> Scan:
        """From what `LoadScand` noted."""
        scan = Scan(hollow(meta["spatial_shape"]), np.array(meta["original_affine"]), is_picture=meta["is_picture"])
        # A picture that was converted to NIfTI gets a spacing of 1, which the plan too takes for no size.
        is_nominal = self.plan.geometry.unit == "pixel" and np.count_nonzero(scan.spacing == 1) > 1
        has_size = meta["has_size"] and not scan.is_picture and not is_nominal
        return replace(scan, has_size=has_size, other_affines=tuple(meta["other_affines"]))

    def _prefers_mirrored(
        self, volume: Tensor, prediction: Prediction, box: Box, network: Network, route: int, axis: int
    ) -> bool:
        """Judged on a few slices, against the same slices as they are."""
        inside = volume[(slice(None), *box)]
        step = max(1, min(MIRROR_STEP, inside.shape[1] // MIRROR_STEP))
        mirrored = Probabilities.joined(self._chunks(inside.flip(axis + 1), _rounded(network), route, step))
        both = prediction.own_probabilities(self.plan.classes)[box][(slice(None, None, step),)], mirrored
        own, other = (familiarity(each, self.plan.labels, step * prediction.grid.millilitres) for each in both)
        return other > own + MIRROR_MARGIN

    def segment(self, volume: Tensor, network: Network, route: int) -> Prediction:
        """From one view."""
        network = _rounded(network, self.amp)
        return self._within(self._field(volume, network, route), volume, network, route)

    def opinions(
        self, volume: Tensor, network: Network, route: int, box: Box | None = None, second: Network | None = None
    ) -> Prediction:
        """What `segment` gives, with the opinion of a `second` network, or else of the same, in another view.

        `box` is the field, if it has been located.
        """
        views = _rounded(network, self.amp), second_view(_rounded(second or network), self.plan.geometry)
        box = box or self._field(volume, views[0], route)
        own, other = (self._within(box, volume, view, route) for view in views)
        return replace(own, opinions=(other,))

    def grid_of(self, shape: Sequence[int]) -> Grid:
        """Of a volume that is on the plan's grid, and is taken for the scan itself."""
        geometry = self.plan.geometry
        scan = Scan(hollow(shape), affine_of(geometry.plane, geometry.spacing), has_size=geometry.unit == "mm")
        return Grid(scan, geometry.plane, geometry.spacing, geometry.any_angle, self.plan.oct)

    def _field(self, volume: Tensor, network: Network, route: int) -> Box:
        geometry = self.plan.geometry
        if not is_wider_than_field(volume.shape[1:], geometry):
            return WHOLE
        return field_box(volume.shape[1:], geometry, self.locate(volume, network, route))

    def _within(self, box: Box, volume: Tensor, network: Network, route: int) -> Prediction:
        shape, inside = tuple(volume.shape[1:]), self._chunks(volume[(slice(None), *box)], network, route)
        probabilities = Probabilities.joined(inside)
        whole = probabilities if box == WHOLE else probabilities.in_background(box, shape)
        return Prediction.of_probabilities(whole, self.grid_of(shape))

    def locate(self, volume: Tensor, network: Network, route: int) -> list[float]:
        """The voxel at the centre of the structures."""
        route = route if self.plan.locator_route is None else self.plan.locator_route
        coarse = self._chunks(volume, network, route, LOCATING_STEP)
        return centre_of(coarse, self.plan.geometry.spacing, usual_places(self.plan.labels))

    def _chunks(self, volume: Tensor, network: Network, route: int, step: int = 1) -> Iterator[Tensor]:
        geometry = self.plan.geometry

        def along_route(patches: Tensor) -> Tensor:
            return network(patches, route)

        if geometry.slab:
            return slab_chunks(volume, along_route, geometry.patch, self.stride, step, pixels_at_once(volume.device))
        return patch_chunks(volume, along_route, geometry.patch, step)


def _rounded(network: Network, amp: bool | None = None) -> Network:
    def in_bfloat16(slabs: Tensor, route: int) -> Tensor:
        with torch.autocast(slabs.device.type, torch.bfloat16, enabled=amp or has_bfloat16(slabs.device)):
            return network(slabs, route)

    return network if amp is False else in_bfloat16
