from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from scanbridge.planning.appearance import recognise
from scanbridge.planning.plan import Plan


class RouteDomaind(Transform):
    """Settle which domain `image` belongs to, and note its `route` in the image's metadata for the inferer.

    The item's `domain` counts first, then this transform's. Without either, the domain is recognised from the scan,
    and the item's `recognised` is set.
    """

    def __init__(self, plan: Plan, domain: str | None = None) -> None:
        self.plan, self.domain = plan, domain
        if name := plan.chosen(domain):
            plan.domain(name)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        name = self.plan.chosen(data.get("domain")) or self.plan.chosen(self.domain)
        if name:
            domain = self.plan.domain(name)
        else:
            domain = recognise(image.as_tensor()[0].cpu().numpy(), self.plan.domains, image.meta["filename_or_obj"])
        image.meta["route"] = domain.route
        return {**data, "domain": domain.name, "recognised": name is None}
