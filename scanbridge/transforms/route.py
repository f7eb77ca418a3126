from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.transforms import Transform

from scanbridge.io.hounsfield import require_hounsfield
from scanbridge.io.scan import IN_MEMORY
from scanbridge.planning.answering import Answer, Company, answer_for, misfit_of
from scanbridge.planning.appearance import Look
from scanbridge.planning.plan import Plan

logger = logging.getLogger(__name__)


class RouteDomaind(Transform):
    """Settle which domain `image` belongs to, and note that and its `route` in the image's metadata for the inferer.

    The item's `domain` counts first, then this transform's. Without either, `answer_for` chooses with the help of the
    item's `company`, and `recognised` is set. A scan in other units is refused for a domain in Hounsfield units, and
    one that merely looks unlike its domain gets a flag as its `misfit`.
    """

    def __init__(self, plan: Plan, domain: str | None = None) -> None:
        self.plan, self.domain = plan, domain
        self.announced: set[tuple[str, str, str]] = set()
        if name := plan.chosen(domain):
            plan.domain(name)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, plan = data["image"], self.plan
        name = plan.chosen(data.get("domain")) or plan.chosen(self.domain)
        voxels, path = image.as_tensor().cpu().numpy(), image.meta["filename_or_obj"]
        look = Look.of(voxels[0], image.meta.get("modality"))
        if name:
            domain = plan.domain(name)
        else:
            company = data.get("company") or (
                Company("") if Path(path) == IN_MEMORY else Company.around(Path(path).parent)
            )
            domain = self._announced(answer_for(voxels[0], look, path, plan, company), company).domain
        for channel, scaling in enumerate(domain.scalings):
            if scaling.hounsfield and (channel or not look.hounsfield):
                which = f" (channel {plan.channels[channel]})" * (len(voxels) > 1)
                require_hounsfield(voxels[channel], look.declared, f"{path}{which}", domain.name)
        misfit = misfit_of(look, domain, plan, is_forced=name is not None)
        image.meta |= {"route": domain.route, "domain": domain.name, "misfit": misfit or ""}
        return {**data, "domain": domain.name, "recognised": name is None}

    def _announced(self, answer: Answer, company: Company) -> Answer:
        if answer.reason and (choice := (company.name, answer.domain.name, answer.reason)) not in self.announced:
            self.announced.add(choice)
            where = f" for {company.name}" * bool(company.name)
            logger.info("Using the domain %s%s: %s. --domain names another.", answer.domain.name, where, answer.reason)
        return answer
