"""Building the network that a plan names, and loading and saving its weights.

A network takes `in_channels`, `out_channels` and `targets` (its routes besides route 0), and is called as
`network(slabs, route)`. To be adapted it also has `dams`, `dam(route)` and `plug_in(route)`. The built-in
ones are listed in `bundles/networks.json`, so that this package imports none of them.
"""

from __future__ import annotations

import hashlib
import pickle
from pathlib import Path
from typing import Any

import torch
from monai.utils import instantiate
from torch import nn

from scanbridge.errors import UserError, suggestion
from scanbridge.files import PathLike, atomic, read_json
from scanbridge.installed import BUNDLES
from scanbridge.planning.plan import NetworkPlan, Plan

WEIGHTS = Path("models/model.pt")
# Assumed of a network that is not built in: enough for five halvings.
USUAL_STRIDE = 32


def _built_in() -> dict[str, Any]:
    return read_json(BUNDLES / "networks.json")


def plan_network(name: str, size: str, translator: bool = False) -> NetworkPlan:
    """The plan's entry for a built-in network at a preset's size, or for an import path."""
    networks = {key: entry for key, entry in _built_in().items() if entry.get("translates", False) == translator}
    if name in networks:
        if size not in networks[name]["sizes"]:
            raise UserError(f"There is no network size {size!r}. {suggestion(size, networks[name]['sizes'])}")
        return NetworkPlan(name=name, args=networks[name]["sizes"][size])
    if "." not in name:
        raise UserError(f"--network: there is no network {name!r}. {suggestion(name, networks)}")
    return NetworkPlan(name=name)


def stride_of(plan: Plan) -> int:
    """What the height and width of the network's input must be multiples of."""
    return int(_built_in().get(plan.network.name, {}).get("stride", USUAL_STRIDE))


def check_patch(plan: Plan) -> None:
    if any(side % stride_of(plan) for side in plan.geometry.patch):
        raise UserError(f"The patch {list(plan.geometry.patch)} must be a multiple of {stride_of(plan)} pixels.")


def build_network(plan: Plan, trust: bool = False) -> nn.Module:
    """The plan's network with fresh weights. One that is not built in is code of the plan's choice: see `trust`."""
    name = plan.network.name
    entry = _built_in().get(name)
    if entry is None and trust is not True:
        raise UserError(f"The plan names the network {name!r}, which is not built in. Pass --trust to import it.")
    sizes = {"in_channels": plan.geometry.adjacent_slices, "out_channels": plan.classes, "targets": plan.extra_routes}
    try:
        network: nn.Module = instantiate(entry["target"] if entry else name, "callable")(**sizes, **plan.network.args)
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The plan's network {name!r} cannot be built: {error}") from error
    # MONAI Label and monai.bundle.load use strict=False, and would otherwise serve random weights.
    network.register_load_state_dict_post_hook(_refuse_other_weights)
    return network


def _refuse_other_weights(network: nn.Module, keys: Any) -> None:
    if keys.missing_keys or keys.unexpected_keys:
        raise RuntimeError(f"{len(keys.missing_keys)} weights are missing and {len(keys.unexpected_keys)} unknown")


def place(network: nn.Module, device: torch.device | str) -> nn.Module:
    """Move a network to its device, in the memory format in which convolutions are fastest."""
    return network.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def load_network(
    network: nn.Module, bundle_root: PathLike | None, device: torch.device | str, drop_extra: bool = False
) -> nn.Module:
    """Fill `network` with a bundle's weights, if one is given, and place it.

    Args:
        drop_extra: whether the bundle may hold more than the network does.
    """
    if bundle_root is None:
        return place(network, device)
    path = Path(bundle_root) / WEIGHTS
    if not path.is_file():
        raise UserError(f"{path}: no such file. Train the model first, or resume its training.")
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise UserError(f"{path}: damaged, or holds more than weights. Copy the bundle again.") from error
    try:
        own = network.state_dict()
        network.load_state_dict({name: value for name, value in weights.items() if name in own or not drop_extra})
    except (AttributeError, RuntimeError, TypeError) as error:
        raise UserError(f"{path}: does not fit the plan's network. Keep weights with their own plan.json.") from error
    return place(network, device)


def start_network(plan: Plan, trust: bool, initial_bundle: PathLike | None, device: torch.device | str) -> nn.Module:
    """The network to train on labels. The initial bundle's adaptation modules are dropped: they would go stale."""
    adapted = initial_bundle is not None and Plan.of_bundle(initial_bundle).extra_routes > 0
    return load_network(build_network(plan, trust), initial_bundle, device, drop_extra=adapted)


def with_route(network: nn.Module, route: int) -> nn.Module:
    """The network with an adaptation module for a target's route: the one it has, or a copy of the source's part."""
    if not hasattr(network, "plug_in"):
        raise UserError("The network has no routes for targets. Wrap it in scanbridge.segmenters.Routes.")
    routed: Any = network
    return routed if route <= len(routed.dams) else routed.plug_in(route)  # type: ignore[no-any-return]


def trained_part(network: nn.Module, route: int) -> nn.Module:
    """What training along a route may change: for a target, only what no other domain uses."""
    return network.dam(route) if route else network  # type: ignore[operator,no-any-return]


def weights_digest(network: nn.Module) -> str:
    content = b"".join(value.cpu().contiguous().numpy().tobytes() for value in network.state_dict().values())
    return hashlib.sha256(content).hexdigest()


def save_weights(network: nn.Module, bundle_root: Path) -> None:
    """Write a flat state dict from the CPU, the only form that all of MONAI's loaders read right."""
    with atomic(bundle_root / WEIGHTS) as scratch:
        torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, scratch)
