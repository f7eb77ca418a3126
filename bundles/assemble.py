"""Completes the bundles with the files that they share, each of which has one source in the repository.

MONAI needs every bundle to be a whole folder. `setup.py` runs this before a build, and a checkout runs it on import, so
the copies are never stale. Git ignores them. It imports only the standard library, since a build has nothing else.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

BUNDLES = Path(__file__).parent
SEGMENTER = "scanbridge_segmenter"
# The configs that each bundle takes from the segmenter's.
SHARED = {
    "mmwhs_pnp_adanet": ["evaluate", "inference", "logging", "multi_gpu_train", "train", "train_gpu"],
    "retouch_mdt_net": ["logging", "multi_gpu_train"],
}
# What differs in a shared config.
CHANGES = {
    ("mmwhs_pnp_adanet", "train"): {
        '"network_name": "convnext"': '"network_name": "dilated"',
        '"patch": null': '"patch": 96',
        '"l2": 0,': '"l2": 1e-05,',
        '"rotate": "$@plan.geometry.rotation"': '"rotate": 15',
        '"balanced_loss": false': '"balanced_loss": true',
        '"foreground_share": 0.5': '"foreground_share": 0.33',
        '"zoom": 0.3': '"zoom": 0.2',
        '"elastic": 0.05': '"elastic": 0',
        '"appearance": "@mild_looks"': '"appearance": null',
        f'"bundle": "{SEGMENTER}"': '"bundle": "mmwhs_pnp_adanet"',
    },
    ("mmwhs_pnp_adanet", "train_gpu"): {'"usual_patch": 256': '"patch": 256'},
}


def assemble() -> None:
    for bundle, names in SHARED.items():
        for source in (file for file in _configs(BUNDLES / SEGMENTER) if file.stem in names):
            text = source.read_text(encoding="utf-8")
            for old, new in CHANGES.get((bundle, source.stem), {}).items():
                if text.count(old) != 1:
                    raise ValueError(f"{source} must hold {old} once, for {bundle} to replace it.")
                text = text.replace(old, new)
            _update(BUNDLES / bundle / "configs" / source.name, text.encode())
    for plan in BUNDLES.glob("pretrained/*/plan.json"):
        sources = {file.name: file for file in _configs(BUNDLES / json.loads(plan.read_bytes())["bundle"])}
        for name, source in sources.items():
            _update(plan.parent / "configs" / name, source.read_bytes())
        for outdated in (file for file in _configs(plan.parent) if file.name not in sources):
            outdated.unlink(missing_ok=True)
    for metadata in BUNDLES.glob("**/configs/metadata.json"):
        _update(metadata.parents[1] / "LICENSE", (BUNDLES.parent / "LICENSE").read_bytes())


def _configs(bundle: Path) -> list[Path]:
    """Without the metadata, which each bundle has of its own."""
    return [file for file in (bundle / "configs").glob("[!.]*") if file.name != "metadata.json"]


def _update(path: Path, content: bytes) -> None:
    """In one step, since other processes may be reading it."""
    if not path.is_file() or path.read_bytes() != content:
        scratch = path.with_name(f".{path.name}.{os.getpid()}")
        scratch.write_bytes(content)
        scratch.replace(path)
