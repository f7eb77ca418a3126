"""A plan of format 1 or 2, or a part of one, in today's words."""

from __future__ import annotations

from typing import Any

from scanbridge.io.scan import GREY


def upgraded(plan: dict[str, Any], channel: str = GREY) -> dict[str, Any]:
    """Only what is there is translated, so this also serves a `--plan` file. A plan of today comes back as it is.

    Format 2 added each domain's `sureness`. Format 3 split the plane `bscan` and the absence of labels into the
    separate facts that they stood for, and gave each channel its own scaling.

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
    return plan


def _upgraded_domain(domain: dict[str, Any], channel: str) -> dict[str, Any]:
    domain = {"usual_confidence" if key == "sureness" else key: value for key, value in domain.items()}
    if "scaling" not in domain and (own := {key: domain.pop(key) for key in ("hounsfield", "window") if key in domain}):
        domain["scaling"] = {channel: own}
    return domain
