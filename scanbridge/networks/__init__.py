"""Building the network that a plan names, and loading and saving its weights.

`scanbridge.networks.routes.RoutedNetwork` says what a network must offer.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import torch
from monai.utils import instantiate
from torch import nn

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, atomic
from scanbridge.common.stored import WEIGHTS
from scanbridge.networks.tracing import guard_routes
from scanbridge.planning.catalogue import built_in_networks, usual_encoder
from scanbridge.planning.plan import Plan, is_untrained


def build_network(plan: Plan, trust: bool = False) -> nn.Module:
    """The plan's network with fresh weights. One that is not built in is code of the plan's choice: see `trust`."""
    name = plan.network.name
    entry = built_in_networks().get(name)
    if entry is None and trust is not True:
        raise UserError(f"The plan names the network {name!r}, which is not built in. Pass --trust to import it.")
    sizes = {"in_channels": plan.in_channels, "out_channels": plan.classes, "targets": plan.extra_routes}
    try:
        network: nn.Module = instantiate(entry["target"] if entry else name, "callable")(**sizes, **plan.network.args)
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The plan's network {name!r} cannot be built: {error}") from error
    # MONAI Label and monai.bundle.load use strict=False, and would otherwise serve random weights.
    network.register_load_state_dict_post_hook(_refuse_other_weights)
    guard_routes(network, plan)
    return network


def _refuse_other_weights(network: nn.Module, keys: Any) -> None:
    if keys.missing_keys or keys.unexpected_keys:
        raise RuntimeError(f"{len(keys.missing_keys)} weights are missing and {len(keys.unexpected_keys)} unknown")


def _refuse_to_run(bundle_root: PathLike, *call: Any) -> None:
    raise UserError(f"{bundle_root}: holds configs, and no trained model. Set bundle_root to the folder of one.")


def place(network: nn.Module, device: torch.device | str) -> nn.Module:
    """Move a network to its device, in the memory format in which convolutions are fastest."""
    # With channels last, PyTorch 2.14 gives instance norm wrong gradients for a batch of one.
    by_instance = any(isinstance(module, nn.InstanceNorm2d) for module in network.modules())
    is_3d = any(parameter.ndim == 5 for parameter in network.parameters())
    layout = torch.contiguous_format if by_instance or is_3d else torch.channels_last
    return network.to(device=device, memory_format=layout)  # type: ignore[call-overload,no-any-return]


def load_network(
    network: nn.Module, bundle_root: PathLike | None, device: torch.device | str, drop_extra: bool = False
) -> nn.Module:
    """Fill `network` with a bundle's weights, if one is given, and place it.

    Args:
        drop_extra: whether the bundle may hold more than the network does.
    """
    if bundle_root is None:
        return place(network, device)
    if is_untrained(bundle_root):
        network.register_forward_pre_hook(partial(_refuse_to_run, bundle_root))
        return place(network, device)
    path = Path(bundle_root) / WEIGHTS
    if not path.is_file():
        raise UserError(f"{path}: no such file. Train the model first, or resume its training.")
    weights = read_tensors(path, "Copy the bundle again.")
    try:
        own = network.state_dict()
        network.load_state_dict({name: value for name, value in weights.items() if name in own or not drop_extra})
    except (AttributeError, RuntimeError, TypeError) as error:
        raise UserError(f"{path}: does not fit the plan's network. Keep weights with their own plan.json.") from error
    if not is_finite(network):
        raise UserError(f"{path}: has weights that are not numbers, so its training diverged. Train it again.")
    return place(network, device)


def is_finite(network: nn.Module) -> bool:
    return all(bool(value.isfinite().all()) for value in network.state_dict().values())


def read_tensors(path: Path, remedy: str) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path}: damaged, or holds more than weights. {remedy}") from error


def write_tensors(content: Any, path: Path) -> None:
    """Through memory, since PyTorch's own writer hides a full disk behind an error about positions."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def load_model(bundle_root: PathLike, trust: bool = False) -> nn.Module:
    """A trained bundle's network, on the CPU."""
    return load_network(build_network(Plan.of_bundle(bundle_root), trust), bundle_root, "cpu").eval()


def start_network(
    plan: Plan,
    trust: bool,
    initial_bundle: PathLike | None,
    device: torch.device | str,
    encoder: PathLike | None = None,
) -> nn.Module:
    """The network to train on labels. The initial bundle's adaptation modules are dropped: they would go stale.

    Args:
        encoder: a hub name or a file with the weights that a new network's encoder starts from, in place of its own.
    """
    if initial_bundle is not None and is_untrained(initial_bundle):
        _refuse_to_run(initial_bundle)
    network, usual = build_network(plan, trust), usual_encoder(plan)
    if encoder and (initial_bundle or not usual):
        raise UserError("Only a new convnext network starts from a pretrained encoder. Leave the encoder out.")
    if usual and initial_bundle is None:
        _load_encoder(network, encoder or usual["name"], pin=None if encoder else usual)
    adapted = initial_bundle is not None and Plan.of_bundle(initial_bundle).extra_routes > 0
    return load_network(network, initial_bundle, device, drop_extra=adapted)


def _load_encoder(network: nn.Module, source: PathLike, pin: dict[str, str] | None) -> None:
    from scanbridge.networks.pretrained import read_weights, weights_file  # segmenting does without the hub's client

    advice = "give its weights with --encoder FILE, or train from scratch with --network unet."
    weights = read_weights(weights_file(source, "encoder", advice, pin))
    try:
        network.get_submodule("source.encoder").load_pretrained(weights)  # type: ignore[operator]
    except (KeyError, IndexError, RuntimeError) as error:
        raise UserError(
            f"{source}: is not a timm ConvNeXt with the widths and depths of the plan's network."
        ) from error


def parameter_groups(part: nn.Module, learning_rate: float, encoder_share: float) -> list[dict[str, Any]]:
    """For an optimiser. A pretrained encoder learns at a share of the rate, so that it keeps what it knows."""
    pretrained = {p for module in part.modules() if hasattr(module, "load_pretrained") for p in module.parameters()}
    groups = [{"params": [p for p in part.parameters() if p not in pretrained]}]
    slow = {
        "params": [p for p in part.parameters() if p in pretrained and p.requires_grad],
        "lr": encoder_share * learning_rate,
    }
    return groups + [slow] * bool(pretrained)


def weights_digest(network: nn.Module) -> str:
    content = b"".join(value.cpu().contiguous().numpy().tobytes() for value in network.state_dict().values())
    return hashlib.sha256(content).hexdigest()


def save_weights(network: nn.Module, bundle_root: Path) -> None:
    """Write a flat state dict from the CPU, the only form that all of MONAI's loaders read right."""
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    write_tensors(weights, bundle_root / WEIGHTS)
