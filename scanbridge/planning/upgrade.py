"""A plan of an earlier format, or a part of one, in today's words."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from scanbridge.io.scan import GREY


def upgraded(plan: dict[str, Any], channel: str = GREY) -> dict[str, Any]:
    """Only what is there is translated, so this also serves a `--plan` file. A plan of today comes back as it is.

    Format 2 added each domain's `sureness`. Format 3 split the plane `bscan` and the absence of labels into the
    separate facts that they stood for, and gave each channel its own scaling. Format 4 numbers the runs that added
    domains, and says which domains look like the other modality.

    Args:
        channel: the one that a domain's own `window` and `hounsfield` are meant for.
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
    if isinstance(plan.get("domains"), list):
        plan["domains"] = [_upgraded_domain(d, channel) if isinstance(d, dict) else d for d in plan["domains"]]
        if is_whole and plan.get("format_version", 4) < 4:
            with suppress(KeyError, TypeError, ValueError, AttributeError):  # validation names what is wrong with it
                plan["domains"] = _with_generations(plan["domains"])
    return plan


def _with_generations(domains: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Added domains were listed in the order of their runs. None of them is refused for its look."""
    cts = [d["appearance"] for d in domains if next(iter(d["scaling"].values()))["hounsfield"]]
    result, generation = [], 0
    for domain in domains:
        added = bool(domain.pop("added", False))
        generation += added
        offsets = (np.subtract(domain["appearance"]["mean"], ct["mean"]) / ct["spread"] for ct in cts)
        is_rescaled_ct = domain["appearance"] not in cts and any(np.mean(offset**2) < 1 for offset in offsets)
        result.append(domain | {"generation": generation * added, "ambiguous": added or is_rescaled_ct})
    return result


def _upgraded_domain(domain: dict[str, Any], channel: str) -> dict[str, Any]:
    domain = {"usual_confidence" if key == "sureness" else key: value for key, value in domain.items()}
    if "scaling" not in domain and (own := {key: domain.pop(key) for key in ("hounsfield", "window") if key in domain}):
        domain["scaling"] = {channel: own}
    return domain
