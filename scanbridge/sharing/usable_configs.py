"""Which of an installed bundle's configs a finished model can use: those that apply it or train it further."""

from __future__ import annotations

from pathlib import Path

from scanbridge.installed import installed_bundle
from scanbridge.planning.catalogue import built_in_networks
from scanbridge.planning.plan import Plan

OF_EVERY_MODEL = ["inference", "evaluate", "train", "multi_gpu_train", "logging"]


def usable_configs(plan: Plan) -> list[Path]:
    """A preset's overlay, such as `adapt_gpu.json`, is among them if the network has that preset's size."""
    sizes = built_in_networks().get(plan.network.name, {}).get("sizes", {})
    presets = [preset for preset, args in sizes.items() if args.items() <= plan.network.args.items()]
    names = [*OF_EVERY_MODEL, *_overlays(plan)]
    names += [f"{name}_{preset}" for name in names for preset in presets]
    return sorted(file for file in (installed_bundle(plan.bundle) / "configs").iterdir() if file.stem in names)


def _overlays(plan: Plan) -> list[str]:
    if plan.is_translator:
        return [plan.network.name]  # a rival's own trainer
    if plan.bundle == "mmwhs_pnp_adanet":
        return ["adapt", "adabn", "adda", "dann"] if plan.network.name == "dilated" else []
    can_locate = plan.geometry.field is not None and not plan.extra_routes
    return ["random_appearance", "adapt", "source_free", "fine_tune", *["cascade"] * can_locate]
