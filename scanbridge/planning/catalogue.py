"""The built-in networks, which `bundles/networks.json` lists so that this package imports none of them."""

from __future__ import annotations

from typing import Any

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import read_json
from scanbridge.installed import BUNDLES
from scanbridge.planning.plan import NetworkPlan, Plan

# Assumed of a network that is not built in: enough for five halvings.
USUAL_STRIDE = 32


def built_in_networks() -> dict[str, Any]:
    return read_json(BUNDLES / "networks.json")


def plan_network(name: str, size: str, translator: bool = False) -> NetworkPlan:
    """The plan's entry for a built-in network at a preset's size, or for an import path."""
    networks = {
        key: entry for key, entry in built_in_networks().items() if entry.get("translates", False) == translator
    }
    if name in networks:
        if size not in networks[name]["sizes"]:
            raise UserError(f"There is no network size {size!r}. {suggestion(size, networks[name]['sizes'])}")
        return NetworkPlan(name=name, args=networks[name]["sizes"][size])
    if "." not in name:
        raise UserError(f"--network: there is no network {name!r}. {suggestion(name, networks)}")
    return NetworkPlan(name=name)


def stride_of(plan: Plan | NetworkPlan) -> int:
    """What the height and width of the network's input must be multiples of."""
    network = plan.network if isinstance(plan, Plan) else plan
    return int(built_in_networks().get(network.name, {}).get("stride", USUAL_STRIDE))


def usual_encoder(plan: Plan) -> dict[str, str] | None:
    """The `name`, `credit` and `licence` of the pretrained weights that the network starts from, if it has any."""
    return built_in_networks().get(plan.network.name, {}).get("encoder")  # type: ignore[no-any-return]


def check_patch(plan: Plan) -> None:
    if not plan.geometry.slab and plan.network.name in built_in_networks():
        raise UserError(f"The network {plan.network.name} takes slabs. Name a 3D network of your own with --network.")
    sides = plan.geometry.patch[plan.geometry.slab :]
    if any(side % stride_of(plan) for side in sides):
        raise UserError(f"The patch {list(sides)} must be a multiple of {stride_of(plan)} pixels.")
