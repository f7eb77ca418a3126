"""Which domain a model takes a scan for, where the user names none. docs/plan.md states the rule."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.files import digest
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.discovery.channel_files import IMAGE_FOLDERS
from scanbridge.data.layouts import DataArgument, as_list
from scanbridge.io.hounsfield import is_hounsfield, may_be_ct
from scanbridge.planning.appearance import FARTHEST, Look, nearest
from scanbridge.planning.modality import of_modality
from scanbridge.planning.plan import DomainPlan, Plan

SAMPLED_SCANS = 12  # of a folder, which fix its mean look well enough


@dataclass(eq=False)
class Company:
    """The scans that were given together, and so are taken to be of one scanner for each modality."""

    name: str
    cases: Sequence[Case] = ()
    _looks: list[Look] | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, domain: Domain) -> Company:
        is_named = domain.name and domain.name not in IMAGE_FOLDERS
        return cls(domain.name if is_named else cls.around(domain.folder).name, domain.cases)

    @classmethod
    def around(cls, folder: Path, cases: Sequence[Case] = ()) -> Company:
        return cls(folder.parent.name if folder.name in IMAGE_FOLDERS else folder.name, cases)

    def looks(self, plan: Plan) -> list[Look]:
        if self._looks is None:
            self._looks = []
            for case in self.cases[:: 1 + (len(self.cases) - 1) // SAMPLED_SCANS] if len(self.cases) > 1 else ():
                with suppress(UserError):  # it is refused when its own turn comes
                    scan = case.read(plan.channel_choice)
                    self._looks.append(Look.of(scan.voxels[0], scan.modality))
        return self._looks


class Answer(NamedTuple):
    """`reason` is for the user. It is empty where the model has only one domain of the scan's modality."""

    domain: DomainPlan
    reason: str = ""


def answer_for(voxels: np.ndarray, look: Look, path: object, plan: Plan, company: Company) -> Answer:
    """`voxels` are the scan's first channel."""
    named = namesake(company, plan)
    if named and not _is_replaced(named, plan) and _could_be(named, voxels, look):
        has_rival = sum(other.hounsfield == named.hounsfield for other in plan.domains) > 1
        return Answer(named, "it goes by the folder's name" * has_rival)
    domains = of_modality(look, plan.domains, path)
    latest = plan.answering(domains)
    if len(latest) == 1:
        return Answer(latest[0], "the model was last adapted to it" * (len(domains) > 1))
    looks = [each for each in company.looks(plan) if each.hounsfield == look.hounsfield] or [look]
    features = [each.soft_tissue if latest[0].hounsfield else each.quantiles for each in looks]
    names, scans = ", ".join(domain.name for domain in latest), "the scans together look" if looks[1:] else "it looks"
    return Answer(nearest(features, latest), f"of {names}, {scans} most like it")


def domain_of_case(case: Case, plan: Plan, company: Company) -> str:
    scan = case.read(plan.channel_choice)
    return answer_for(scan.voxels[0], Look.of(scan.voxels[0], scan.modality), case.image, plan, company).domain.name


def folder_digest(domain: Domain) -> str:
    """For `DomainPlan.folder`. It is a hash, since a shared plan holds no name of a file or a folder."""
    return digest(Company.around(domain.folder).name)


def typed_domain(data: DataArgument, folder: Domain, names: Sequence[str]) -> str | None:
    """The model's domain that the user gave this folder as, with `NAME=PATH`."""
    is_typed = any(str(argument).startswith(f"{folder.name}=") for argument in as_list(data))
    return folder.name if is_typed and folder.name in names else None


def namesake(company: Company, plan: Plan) -> DomainPlan | None:
    """The domain that is called like the folder, or was learned from one of its name. Of several, the last adapted."""
    alike = [d for d in plan.domains if d.name == company.name or d.folder == digest(company.name)]
    latest = plan.answering(alike) if alike else []
    return latest[0] if len(latest) == 1 else None


def _is_replaced(domain: DomainPlan, plan: Plan) -> bool:
    """A folder called `ct` does not ask for the source `ct` of a model that has since been adapted to other CT."""
    return domain.role == "source" and any(
        other.hounsfield == domain.hounsfield and other.generation > domain.generation for other in plan.domains
    )


def _could_be(domain: DomainPlan, voxels: np.ndarray, look: Look) -> bool:
    """The name of a CT domain vouches for a scan whose values alone would leave doubt."""
    if domain.hounsfield and not look.hounsfield:
        return may_be_ct(look.declared) and is_hounsfield(voxels, "CT")
    return domain.hounsfield == look.hounsfield


def misfit_of(look: Look, taken: DomainPlan, plan: Plan, is_forced: bool) -> str | None:
    """A flag for a scan that is plainly of a domain with another route, or far from the one that was forced on it."""
    rivals = [d for d in plan.domains if d.route != taken.route and d.hounsfield == taken.hounsfield]
    own = look.distance(taken)
    is_ct_as_other = look.hounsfield and not taken.hounsfield and any(d.hounsfield for d in plan.domains)
    if is_forced and (own > 2 * FARTHEST or is_ct_as_other):
        return "the domain was forced, and does not fit"
    for rival in rivals:  # by the wider spread of the two, since a few scans understate how much a domain varies
        if look.distance(taken, rival) > max(FARTHEST, 2 * look.distance(rival, taken)):
            return f"looks far more like the domain {rival.name} than like {taken.name}"
    return None


def counterpart(domain: DomainPlan, other: Plan) -> str | None:
    """The domain that another model takes this one's scans for, if it can take them at all."""
    if domain.name in other.domain_names:
        return domain.name
    alike = [each for each in other.domains if each.hounsfield == domain.hounsfield]
    possible = alike or [each for each in other.domains if not each.hounsfield]
    return nearest([domain.appearance.mean], other.answering(possible)).name if possible else None
