"""A second opinion: a network is shown each slice turned, and its answer is turned back."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from scanbridge.planning.contract import Geometry

Network = Callable[[Tensor, int], Tensor]

# Both lie within what training shows. The slice shrinks, so that little is turned out of view.
DEGREES, SHRINKING = 12, 1.12


def along(network: Network, route: int) -> Network:
    """The network along this route, whichever it is asked for."""
    return lambda slabs, _: network(slabs, route)


def second_view(network: Network, geometry: Geometry) -> Network:
    """A network that knows a structure draws the same in both views, and one that guesses does not."""

    def quarter_turned(slabs: Tensor, route: int) -> Tensor:
        turned = _laid_out(slabs.rot90(1, (-2, -1)))
        return network(turned, route).rot90(-1, (-2, -1))

    def tilted(slabs: Tensor, route: int) -> Tensor:
        there, back = _grids(*slabs.shape[-2:], slabs.device)
        return _warped(network(_laid_out(_warped(slabs, there)), route), back)

    return quarter_turned if geometry.any_angle else tilted


@lru_cache(maxsize=4)
def _grids(rows: int, columns: int, device: torch.device) -> list[Tensor]:
    cos, sin = (SHRINKING * f(math.radians(DEGREES)) for f in (math.cos, math.sin))
    there = torch.tensor([[cos, -sin * rows / columns, 0], [sin * columns / rows, cos, 0], [0, 0, 1]])
    return [F.affine_grid(m[None, :2], [1, 1, rows, columns], False).to(device) for m in (there, there.inverse())]


def _warped(x: Tensor, grid: Tensor) -> Tensor:
    """The slices of a 3D patch go through as channels."""
    planes, grid = x.float().flatten(1, -3), grid.expand(len(x), -1, -1, -1)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).reshape(x.shape)


def _laid_out(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.contiguous_format)
