"""A model's `configs/metadata.json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from scanbridge.common.files import read_json
from scanbridge.installed import installed_bundle
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.plan import Plan
from scanbridge.sharing.references import references_of
from scanbridge.sharing.terms import licences_in
from scanbridge.sharing.training_record import StageRecord

METADATA = Path("configs/metadata.json")
# MONAI parses the metadata along with the configs, where these three signs mean code. Their full-width forms do not.
INERT = str.maketrans("$@%", "＄＠％")


def metadata_of(plan: Plan, stages: list[StageRecord], terms: str) -> dict[str, Any]:
    metadata = read_json(installed_bundle(plan.bundle) / METADATA)
    metadata["references"] = references_of(plan.network.name, stages)
    if licences := licences_in(terms):
        metadata["weights_licence"] = " and ".join(licences).translate(INERT)
    formats = metadata["network_data_format"]
    for side, key in (("inputs", "image"), ("outputs", "pred")):
        formats[side][key]["spatial_shape"] = [f"{stride_of(plan)}*n"] * (2 if plan.geometry.slab else 3)
    if plan.is_translator:
        return metadata
    reach = plan.geometry.patch[0] // 2 if plan.geometry.slab else 0
    slices = [f"slice {offset:+d}" for offset in range(-reach, reach + 1)]
    inputs = [f"{name.translate(INERT)}, {each}" for name in plan.channels for each in slices]
    channels = {
        ("inputs", "image"): inputs if plan.stored_channels else slices,
        ("outputs", "pred"): ["background", *(label.name.translate(INERT) for label in plan.labels)],
    }
    for (side, key), names in channels.items():
        formats[side][key] |= {
            "num_channels": len(names),
            "channel_def": {str(channel): name for channel, name in enumerate(names)},
        }
    return metadata


def description_and_scores(bundle: Path) -> dict[str, Any]:
    """What a copy of the same weights takes over. The file may be a stranger's, so nothing is left that could run."""
    stored = read_json(bundle / METADATA) if (bundle / METADATA).is_file() else {}
    return {key: _inert(stored[key]) for key in ("description", "eval_metrics") if key in stored}


def _inert(value: Any) -> Any:
    if isinstance(value, dict):  # keys such as `_target_` mean code too
        return {key.strip("_"): _inert(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_inert(each) for each in value]
    return value.translate(INERT) if isinstance(value, str) else value
