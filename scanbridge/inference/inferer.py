"""Running a slab network over a whole volume."""

from __future__ import annotations

from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from scanbridge.devices import has_bfloat16, pixels_at_once
from scanbridge.inference.views import Network, second_view
from scanbridge.metrics.agreement import overlaps_of
from scanbridge.metrics.assessment import Evidence
from scanbridge.metrics.confidence import familiarity
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.field import field_box, is_wider_than_field, usual_places
from scanbridge.planning.plan import Plan
from scanbridge.portable.field import Box
from scanbridge.portable.slabs import LOCATING_STEP, centre_of, in_background, joined, slab_chunks

WHOLE: Box = (slice(None),)
MIRROR_STEP, MIRROR_MARGIN = 4, 0.05


class SlabInferer(Inferer):
    """Class probabilities for a volume of any size, each slice seen whole with its neighbours.

    A scan wider than the plan's common field gets two passes: one over all of it to locate the field, and one on the
    field, framed as in training. The route comes from the input's metadata, where `RouteDomaind` puts it.

    Args:
        amp: whether to compute in bfloat16, or None to do so where the device can. Masks are drawn without it, so
            that they are the same on every machine.
    """

    def __init__(self, plan: Plan, amp: bool | None = False) -> None:
        self.plan, self.stride, self.amp = plan, stride_of(plan), amp

    def __call__(self, inputs: torch.Tensor, network: Network, *args: Any, **kwargs: Any) -> torch.Tensor:
        """The `evidence` in the result's metadata is for `AssessMaskd`, with an entry for each volume."""
        route = int(getattr(inputs, "meta", {}).get("route", 0))
        results = [self._with_evidence(volume, network, route) for volume in inputs.as_subclass(torch.Tensor)]
        probabilities, evidence = zip(*results, strict=True)
        return MetaTensor(torch.stack(probabilities), meta={"evidence": evidence})

    def _with_evidence(self, volume: torch.Tensor, network: Network, route: int) -> tuple[torch.Tensor, Evidence]:
        box = self._field(volume, network, route)
        first, second = self.opinions(volume, network, route, box)
        agreement, geometry = overlaps_of(first, second, self.plan.labels).agreement, self.plan.geometry
        # Training has shown the network some scans mirrored or turned over, and then it has no preference.
        axes = [] if geometry.any_angle else [1] if geometry.mirror else [1, 2]
        mirrored = [
            axis for axis in axes if self._prefers_mirrored(volume[box], first[box], _rounded(network), route, axis)
        ]
        return first, Evidence(tuple(agreement.tolist()), tuple(mirrored))

    def _prefers_mirrored(
        self, volume: torch.Tensor, probabilities: torch.Tensor, network: Network, route: int, axis: int
    ) -> bool:
        """Judged on a few slices, against the same slices as they are."""
        step = max(1, min(MIRROR_STEP, volume.shape[1] // MIRROR_STEP))
        mirrored = self._probabilities(volume.flip(axis + 1), network, route, step)
        own, other = (familiarity(each, self.plan, step) for each in (probabilities[:, ::step], mirrored))
        return other > own + MIRROR_MARGIN

    def segment(self, volume: torch.Tensor, network: Network, route: int) -> torch.Tensor:
        """The probabilities of one volume. It is indexed (channel, slice, row, column), and they by class instead."""
        network = _rounded(network, self.amp)
        return self._within(self._field(volume, network, route), volume, network, route)

    def opinions(
        self, volume: torch.Tensor, network: Network, route: int, box: Box | None = None
    ) -> list[torch.Tensor]:
        """What `segment` gives, and the same from a second view. `box` is the field, if it has been located."""
        views = _rounded(network, self.amp), second_view(_rounded(network), self.plan.geometry)
        box = box or self._field(volume, views[0], route)
        return [self._within(box, volume, view, route) for view in views]

    def _field(self, volume: torch.Tensor, network: Network, route: int) -> Box:
        geometry = self.plan.geometry
        if not is_wider_than_field(volume.shape[1:], geometry):
            return WHOLE
        return (slice(None), *field_box(volume.shape[1:], geometry, self.locate(volume, network, route)))

    def _within(self, box: Box, volume: torch.Tensor, network: Network, route: int) -> torch.Tensor:
        inside = self._probabilities(volume[box], network, route)
        return inside if box == WHOLE else in_background(inside, box[1:], volume.shape[1:])

    def locate(self, volume: torch.Tensor, network: Network, route: int) -> list[float]:
        """The voxel at the centre of the structures."""
        route = route if self.plan.locator_route is None else self.plan.locator_route
        coarse = self._probabilities(volume, network, route, LOCATING_STEP)
        return centre_of(coarse, self.plan.geometry.spacing, usual_places(self.plan.labels))

    def _probabilities(self, volume: torch.Tensor, network: Network, route: int, step: int = 1) -> torch.Tensor:
        patch, pixels = (self.plan.geometry.adjacent_slices, *self.plan.geometry.patch), pixels_at_once(volume.device)
        return joined(slab_chunks(volume, lambda slabs: network(slabs, route), patch, self.stride, step, pixels))


def _rounded(network: Network, amp: bool | None = None) -> Network:
    def in_bfloat16(slabs: torch.Tensor, route: int) -> torch.Tensor:
        with torch.autocast(slabs.device.type, torch.bfloat16, enabled=amp or has_bfloat16(slabs.device)):
            return network(slabs, route)

    return network if amp is False else in_bfloat16
