from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from scanbridge.io.hounsfield import require_hounsfield
from scanbridge.planning.appearance import is_misfit, recognise
from scanbridge.planning.plan import Plan


class RouteDomaind(Transform):
    """Settle which domain `image` belongs to, and note its `route` in the image's metadata for the inferer.

    The item's `domain` counts first, then this transform's. Without either, the domain is recognised from the scan,
    and the item's `recognised` is set. A scan in other units is refused for a domain in Hounsfield units, and one that
    merely looks unlike its named domain gets `misfit`.
    """

    def __init__(self, plan: Plan, domain: str | None = None) -> None:
        self.plan, self.domain = plan, domain
        if name := plan.chosen(domain):
            plan.domain(name)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        name = self.plan.chosen(data.get("domain")) or self.plan.chosen(self.domain)
        voxels, path = image.as_tensor().cpu().numpy(), image.meta["filename_or_obj"]
        modality = image.meta.get("modality")
        domain = self.plan.domain(name) if name else recognise(voxels[0], self.plan.domains, path, modality)
        for channel, scaling in enumerate(domain.scalings):
            if scaling.hounsfield and (name or channel):  # recognising has checked the first
                which = f" (channel {self.plan.channels[channel]})" * (len(voxels) > 1)
                require_hounsfield(voxels[channel], modality, f"{path}{which}", domain.name)
        image.meta["route"] = domain.route
        misfit = name is not None and is_misfit(voxels[0], domain, self.plan.domains, modality)
        return {**data, "domain": domain.name, "recognised": name is None, "misfit": misfit}
