"""Running a slab network over a whole volume."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch.nn import functional as F

from scanbridge.networks import stacked
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.field import field_box, is_wider_than_field, vote_for_centre
from scanbridge.planning.plan import Plan

Network = Callable[[torch.Tensor, int], torch.Tensor]

PIXELS_AT_ONCE = 2**17
# The first pass only has to find the anatomy, so it looks at every third slice, row and column of its result.
LOCATING_STEP = 3


class SlabInferer(Inferer):
    """Class probabilities for a volume of any size, each slice seen whole with its neighbours.

    A scan wider than the plan's common field gets two passes: one over all of it to locate the field, and one on the
    field, framed as in training. The route comes from the input's metadata, where `RouteDomaind` puts it.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.stride = plan, stride_of(plan)

    def __call__(self, inputs: torch.Tensor, network: Network, *args: Any, **kwargs: Any) -> torch.Tensor:
        route = int(getattr(inputs, "meta", {}).get("route", 0))
        volumes = inputs.as_subclass(torch.Tensor)
        return torch.stack([self.segment(volume, network, route) for volume in volumes])

    def segment(self, volume: torch.Tensor, network: Network, route: int) -> torch.Tensor:
        """The probabilities of one volume. It is indexed (channel, slice, row, column), and they by class instead."""
        geometry = self.plan.geometry
        if not is_wider_than_field(volume.shape[1:], geometry):
            return self._probabilities(volume, network, route)
        box = field_box(volume.shape[1:], geometry, self.locate(volume, network, route))
        result = volume.new_zeros((self.plan.classes, *volume.shape[1:]))
        result[0] = 1
        result[(slice(None), *box)] = self._probabilities(volume[(slice(None), *box)], network, route)
        return result

    def locate(self, volume: torch.Tensor, network: Network, route: int) -> list[float]:
        """The voxel at the centre of the structures."""
        step, route = LOCATING_STEP, route if self.plan.locator_route is None else self.plan.locator_route
        coarse = self._probabilities(volume, network, route, step)[:, :, ::step, ::step].cpu().numpy()
        centre = vote_for_centre(coarse, step * np.array(self.plan.geometry.spacing), self.plan.labels)
        return [float(step * index) for index in centre]

    @torch.no_grad()
    def _probabilities(self, volume: torch.Tensor, network: Network, route: int, step: int = 1) -> torch.Tensor:
        geometry = self.plan.geometry
        slices, rows, columns = volume.shape[1:]
        height, width = (
            self.stride * math.ceil(max(size, patch) / self.stride)
            for size, patch in zip((rows, columns), geometry.patch, strict=True)
        )
        top, left = (height - rows) // 2, (width - columns) // 2
        sides = (left, width - columns - left, top, height - rows - top)
        padded = torch.stack([F.pad(channel, sides, value=float(channel.min())) for channel in volume])

        reach = geometry.adjacent_slices // 2
        neighbours = (torch.arange(0, slices, step)[:, None] + torch.arange(-reach, reach + 1)).clamp(0, slices - 1)
        results = []
        for indices in neighbours.split(max(1, PIXELS_AT_ONCE // (height * width))):
            logits = network(stacked(padded[:, indices].transpose(0, 1)), route)
            results.append(logits[..., top : top + rows, left : left + columns].float().contiguous().softmax(dim=1))
        return torch.cat(results).transpose(0, 1)
