"""A plan of an earlier format, or a part of one, in today's words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from scanbridge.common.files import digest
from scanbridge.io.scan import GREY
from scanbridge.planning.signature import Anatomy


def upgraded(plan: dict[str, Any], channel: str = GREY, patch: Sequence[int] = (3,)) -> dict[str, Any]:
    """Only what is there is translated, so this also serves a `--plan` file. A plan of today comes back as it is.

    Format 2 added each domain's `sureness`. Format 3 split the plane `bscan` and the absence of labels into the
    separate facts that they stood for, and gave each channel its own scaling. Format 4 numbers the runs that added
    domains, and says which domains look like the other modality. It gives the patch three axes, and each label's
    statistics a key of their own.

    Args:
        channel: the one that a domain's own `window` and `hounsfield` are meant for.
        patch: the one that a part of a plan changes.
    """
    plan = dict(plan)
    is_whole = "bundle" in plan
    if is_whole:
        plan.setdefault("task", "segment" if plan.get("labels") else "translate")
    if plan.pop("cascade", False):
        plan["locator_route"] = 0
    geometry = plan.get("geometry")
    if isinstance(geometry, dict) and geometry.get("plane") == "bscan":
        plan["geometry"] = geometry | {"plane": None, "dimensions": 2, "mirror": True}
        # Pictures had no voxel size. Every translator of them was taken for one of OCT.
        plan.setdefault("oct", plan.get("task") == "translate" or geometry.get("unit", "mm") == "mm")
    if isinstance(geometry := plan.get("geometry"), dict):
        plan["geometry"] = _with_three_axes(geometry, patch)
    if isinstance(plan.get("labels"), list):
        plan["labels"] = [_with_anatomy(label) if isinstance(label, dict) else label for label in plan["labels"]]
    if isinstance(plan.get("domains"), list):
        plan["domains"] = [_upgraded_domain(d, channel) if isinstance(d, dict) else d for d in plan["domains"]]
        if is_whole and plan.get("format_version", 4) < 4:
            with suppress(KeyError, TypeError, ValueError, AttributeError):  # validation names what is wrong with it
                plan["domains"] = _with_generations(plan["domains"])
    return plan


def _with_three_axes(geometry: dict[str, Any], patch: Sequence[int]) -> dict[str, Any]:
    geometry, own = dict(geometry), geometry.get("patch")
    if "adjacent_slices" in geometry or (isinstance(own, list) and len(own) == 2):
        sides = own if isinstance(own, list) else patch[1:]
        geometry["patch"] = [geometry.pop("adjacent_slices", patch[0]), *sides[-2:]]
    return geometry


def _with_anatomy(label: dict[str, Any]) -> dict[str, Any]:
    anatomy = {key: value for key, value in label.items() if key in Anatomy.model_fields}
    return {key: label[key] for key in label if key not in anatomy} | ({"anatomy": anatomy} if anatomy else {})


def _with_generations(domains: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Added domains were listed in the order of their runs, and one from a second folder `ct` was called `ct-2`."""
    cts = [d["appearance"] for d in domains if next(iter(d["scaling"].values()))["hounsfield"]]
    result, generation = [], 0
    for domain in domains:
        added = bool(domain.pop("added", False))
        generation += added
        offsets = (np.subtract(domain["appearance"]["mean"], ct["mean"]) / ct["spread"] for ct in cts)
        is_rescaled_ct = domain["appearance"] not in cts and any(np.mean(offset**2) < 1 for offset in offsets)
        folder = digest(re.sub(r"-\d+$", "", domain["name"])) if added else None
        result.append(
            domain | {"generation": generation * added, "ambiguous": added or is_rescaled_ct, "folder": folder}
        )
    return result


def _upgraded_domain(domain: dict[str, Any], channel: str) -> dict[str, Any]:
    domain = {"usual_confidence" if key == "sureness" else key: value for key, value in domain.items()}
    if "scaling" not in domain and (own := {key: domain.pop(key) for key in ("hounsfield", "window") if key in domain}):
        domain["scaling"] = {channel: own}
    return domain
