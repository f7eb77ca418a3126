"""Refresh the files that several bundles share from their originals, and report what has drifted in their variants."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from scanbridge.common.files import read_json, write_json
from scanbridge.installed import BUNDLES, installed_bundle, pretrained_bundles
from scanbridge.planning.plan import Plan
from scanbridge.sharing.metadata import METADATA
from scanbridge.sharing.terms import LICENSE, licence_text, terms_of
from scanbridge.sharing.usable_configs import usable_configs

SEGMENTER = BUNDLES / "scanbridge_segmenter/configs"
# The configs that each installed bundle takes from the segmenter's as they are.
SHARED = {
    "mmwhs_pnp_adanet": ["evaluate.json", "inference.json", "logging.conf", "multi_gpu_train.json"],
    "retouch_mdt_net": ["logging.conf", "multi_gpu_train.json"],
}
# Configs that are edited by hand, and the only ids in which they differ from the segmenter's of the same name.
VARIANTS = {
    "mmwhs_pnp_adanet/configs/train.json": {
        "appearance",
        "augmentation#elastic",
        "augmentation#rotate",
        "augmentation#zoom",
        "balanced_loss",
        "foreground_share",
        "l2",
        "network_name",
        "patch",
        "planner#bundle",
    },
    "mmwhs_pnp_adanet/configs/train_gpu.json": {"patch", "usual_patch"},
}


def copies() -> dict[Path, bytes]:
    """What each copy must hold. A LICENSE starts with the terms on its bundle's card, if that has any."""
    originals = {BUNDLES / bundle / "configs" / name: SEGMENTER / name for bundle in SHARED for name in SHARED[bundle]}
    for model in pretrained_bundles().values():
        for config in usable_configs(Plan.of_bundle(model)):
            originals[model / "configs" / config.name] = originals.get(config, config)
    licences = {
        configs.parent / LICENSE: licence_text(terms_of(configs.parent), BUNDLES.parent / LICENSE).encode()
        for configs in BUNDLES.rglob("configs")
    }
    return licences | {copy: original.read_bytes() for copy, original in originals.items()}


def renew_metadata(model: Path) -> None:
    """A pretrained model has today's configs, so it has their version and needs their packages."""
    current = read_json(installed_bundle(Plan.of_bundle(model).bundle) / METADATA)
    renewed = {key: value for key, value in current.items() if key.endswith("version") or key == "changelog"}
    write_json(model / METADATA, read_json(model / METADATA) | renewed)


def unusable() -> list[Path]:
    """Configs that a pretrained model holds and should not."""
    held = {file for file in BUNDLES.glob("pretrained/*/configs/*") if file.name != "metadata.json"}
    return sorted(held - set(copies()))


def differing_ids(variant: str) -> set[str]:
    own, original = _flat(read_json(BUNDLES / variant)), _flat(read_json(SEGMENTER / Path(variant).name))
    return {name for name in own | original if own.get(name, ...) != original.get(name, ...)}


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= _flat(value, f"{prefix}{name}#") if isinstance(value, dict) and value else {prefix + name: value}
    return flat


def main() -> int:
    for copy, content in copies().items():
        copy.write_bytes(content)
    for model in pretrained_bundles().values():
        renew_metadata(model)
    for config in unusable():
        config.unlink()
    drifted = {variant: ids for variant, allowed in VARIANTS.items() if (ids := differing_ids(variant) ^ allowed)}
    for variant, ids in drifted.items():
        print(f"bundles/{variant}: edit {', '.join(sorted(ids))} to match the segmenter's, or change VARIANTS.")
    return 1 if drifted else 0


if __name__ == "__main__":
    sys.exit(main())
