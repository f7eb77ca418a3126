"""The built-in segmentation networks. Each is listed in `bundles/networks.json`, and wrapped in `Routes`."""

from __future__ import annotations

import copy

from torch import Tensor, nn


class Routes(nn.Module):
    """An ordinary network as route 0, and a whole copy of it as each adapted target's module."""

    def __init__(self, network: nn.Module, targets: int) -> None:
        super().__init__()
        self.source = network
        self.dams = nn.ModuleList(copy.deepcopy(network) for _ in range(targets))
        self.replayable = getattr(network, "replayable", False)

    def plug_in(self, route: int) -> Routes:
        if route != len(self.dams) + 1:
            raise ValueError(f"The next route is {len(self.dams) + 1}, not {route}.")
        self.dams.append(copy.deepcopy(self.source))
        return self

    def dam(self, route: int) -> nn.Module:
        return self.dams[route - 1]

    def forward(self, slabs: Tensor, route: int = 0) -> Tensor:
        return (self.dam(route) if route else self.source)(slabs)  # type: ignore[no-any-return]
