"""What a network must offer to be adapted."""

from __future__ import annotations

import copy
from typing import Protocol, cast

from torch import Tensor, nn

from scanbridge.common.errors import UserError


class RoutedNetwork(Protocol):
    """A module with one path, called a route, for the sources, and one more for each domain that has been adapted.

    It is built as `make(in_channels, out_channels, targets, **args)`, where `targets` counts the routes after 0.
    The plan says which route each domain takes. Training a route must leave every other route's output as it was.
    """

    def forward(self, slabs: Tensor, route: int = 0) -> Tensor:
        """Logits, with the rows and columns of `slabs`."""

    @property
    def source(self) -> nn.Module:
        """Route 0."""

    @property
    def dams(self) -> nn.ModuleList:
        """The domain adaptation modules of routes 1, 2 and so on."""

    def dam(self, route: int) -> nn.Module:
        """The weights that only this route uses."""

    def plug_in(self, route: int) -> nn.Module:
        """Add the next route, which starts as a copy of route 0. Returns the network itself."""


def routed(network: nn.Module) -> RoutedNetwork:
    # From Python 3.12 on, `isinstance` with a protocol would not see a module's children.
    if not all(hasattr(network, name) for name in ("source", "dams", "dam", "plug_in")):
        raise UserError("The network has no routes for targets. Wrap it in scanbridge.segmenters.Routes.")
    return cast(RoutedNetwork, network)


def with_route(network: nn.Module, route: int) -> nn.Module:
    """The network with adaptation modules up to a target's route: those it has, and copies of the source's part."""
    for missing in range(len(routed(network).dams) + 1, route + 1):
        network = routed(network).plug_in(missing)
    return network


def weights_along(network: nn.Module, route: int) -> dict[str, Tensor]:
    """A copy of what an adaptation module must hold, for its route to give the same as this one."""
    if route == 0:
        route = len(routed(network).dams) + 1
        network = with_route(copy.deepcopy(network), route)
    return copy.deepcopy(routed(network).dam(route).state_dict())


def trained_part(network: nn.Module, route: int) -> nn.Module:
    """What training along a route may change: for a target, only what no other domain uses."""
    return routed(network).dam(route) if route else network
