from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from scanbridge.planning.appearance import recognise
from scanbridge.planning.plan import AUTO, Plan


class RouteDomaind(Transform):
    """Settle which domain `image` belongs to, and note its `route` in the image's metadata for the inferer.

    The item's `domain` counts first, then this transform's. Without either, the domain is recognised from the scan,
    and the item's `recognised` is set.
    """

    def __init__(self, plan: Plan, domain: str | None = None) -> None:
        self.plan, self.domain = plan, domain
        if name := self._named(domain):
            plan.domain(name)

    def _named(self, choice: Any) -> str | None:
        # MONAI Label sends the whole list of choices when its client makes none.
        if choice is None or isinstance(choice, (list, tuple)):
            return None
        return None if choice == AUTO and AUTO not in self.plan.domain_choices[1:] else str(choice)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        name = self._named(data.get("domain")) or self._named(self.domain)
        if name:
            domain = self.plan.domain(name)
        else:
            domain = recognise(image.as_tensor()[0].cpu().numpy(), self.plan.domains, image.meta["filename_or_obj"])
        image.meta["route"] = domain.route
        return {**data, "domain": domain.name, "recognised": name is None}
