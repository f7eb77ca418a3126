"""Making a translator's plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import nibabel as nib
import numpy as np

from retouch_mdt.artefacts import artefacts, filled, find_marks
from retouch_mdt.bscans import scaled_to_unit, vendor_look
from retouch_mdt.histograms import mean_histogram
from retouch_mdt.retina import are_oct
from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.items import Item
from scanbridge.data.patients import patients_of
from scanbridge.data.study import Study
from scanbridge.io.channels import ChannelChoice
from scanbridge.io.scan import Scan
from scanbridge.planning.appearance import SOFT_TISSUE_WINDOW, summarise
from scanbridge.planning.catalogue import check_patch, plan_network
from scanbridge.planning.channels import choose_channels
from scanbridge.planning.contract import Geometry, Scaling, turn_into
from scanbridge.planning.geometry import choose_plane, geometry_2d, plan_geometry
from scanbridge.planning.modality import with_ambiguity
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.planning.planner import Planner, rows_and_columns
from scanbridge.planning.survey import ScanSurvey, survey_scan
from scanbridge.sampling.items import image_items

SAMPLED_CASES = 48  # of each domain

T = TypeVar("T")


def spread_over(things: Sequence[T], most: int) -> list[T]:
    """At most `most` of them, evenly spaced and away from the ends."""
    count = min(most, len(things))
    return [things[(2 * index + 1) * len(things) // (2 * count)] for index in range(count)]


@dataclass(frozen=True)
class TranslatorPlanner(Planner):
    """Every target gets a route, and so with `between_sources` does each of several sources.

    Attributes:
        histogram_step: whether to store each domain's histogram, which turns on `HistogramStep`.
        both_ways: give every domain a route, for a method that also translates back.
        network_args: go on top of the network's size.
        patches: for `2d` and for `3d` scans, where no `patch` is given.
    """

    histogram_step: bool = True
    between_sources: bool = True
    both_ways: bool = False
    network_args: Mapping[str, Any] = field(default_factory=dict)
    patches: Mapping[str, Any] = field(default_factory=dict)

    def make(self) -> Plan:
        study = self.study
        study.require_sources()
        several = self.between_sources and len(study.sources) > 1
        destinations = [d for d in study.domains if d in study.targets or several or self.both_ways]
        if not destinations or len(study.domains) < 2:
            raise UserError("A translator needs two domains. Give a --target, or several --source folders.")
        cases = [spread_over(study.training_cases(domain), SAMPLED_CASES) for domain in study.domains]
        choice = choose_channels(study.domains, self.channels, translator=True)
        surveys = self._surveys(cases, choice)
        is_2d = surveys[0][0].is_2d
        patch = rows_and_columns(self.patch or self.patches["2d" if is_2d else "3d"])
        if is_2d:
            geometry = geometry_2d(surveys, patch, shrink=False)
        else:
            geometry = plan_geometry(surveys, choose_plane(surveys), patch).model_copy(update={"patch": (1, *patch)})
        routes = {domain.name: route for route, domain in enumerate(destinations, start=1)}
        network = plan_network(self.network_name, self.size, translator=True)
        domains = [
            self._plan_domain(domain, routes.get(domain.name, 0), sample, scans, geometry, choice)
            for domain, sample, scans in zip(study.domains, cases, surveys, strict=True)
        ]
        if not is_2d:
            looks = {d.name: [scan.look for scan in scans] for d, scans in zip(domains, surveys, strict=True)}
            domains = with_ambiguity(domains, looks)
        plan = Plan(
            bundle=self.bundle,
            task="translate",
            oct=is_2d and (surveys[0][0].is_oct or are_oct(domains)),
            network=network.model_copy(update={"args": network.args | dict(self.network_args)}),
            geometry=geometry,
            channels=choice.used,
            stored_channels=choice.stored,
            domains=domains,
        )
        plan = plan.overridden_by(Path(self.overrides)) if self.overrides else plan
        check_patch(plan)
        return plan

    def _surveys(self, cases: Sequence[Sequence[Case]], choice: ChannelChoice) -> list[list[ScanSurvey]]:
        """Scans count as CT or MR only where their values or voxel sizes say so."""
        if not any(domain.is_oct for domain in self.study.domains) and not self._asks_for_2d():
            surveys = [[survey_scan(case, choice=choice) for case in sample] for sample in cases]
            scans = [scan for domain in surveys for scan in domain]
            has_size = any(scan.hounsfield[0] or (scan.spacing != 1).sum() > 1 for scan in scans)
            kinds = {scan.is_2d for scan in scans}
            if kinds == {True} or (kinds == {False} and has_size):
                return surveys
        return [[survey_scan(case, is_oct=True, choice=choice) for case in sample] for sample in cases]

    def continuing(self, plan: Plan) -> Plan:
        """A trained translator has modules for its own domains, and keeps those."""
        known = [domain.name for domain in plan.domains]
        if sorted(domain.name for domain in self.study.domains) != sorted(known):
            raise UserError(f"--from: that translator has the domains {', '.join(known)}. Give those, or drop --from.")
        return plan

    def _plan_domain(
        self,
        domain: Domain,
        route: int,
        cases: Sequence[Case],
        scans: Sequence[ScanSurvey],
        geometry: Geometry,
        choice: ChannelChoice,
    ) -> DomainPlan:
        looks, is_2d = [scan.look.soft_tissue for scan in scans], geometry.dimensions == 2
        hounsfield = 2 * sum(scan.hounsfield[0] for scan in scans) > len(scans) and not is_2d
        slices, marks = [_middle_slice(case.read(choice), geometry, hounsfield) for case in cases], []
        if is_2d:
            # One patient's anatomy recurs from B-scan to B-scan, as a mark does.
            marks = find_marks(list(dict(zip(patients_of(cases).values(), slices, strict=True)).values()))
            looks = [vendor_look(bscan[None]) for bscan in slices]
            slices = [filled(bscan, artefacts(bscan, marks)) for bscan in slices]
        return DomainPlan(
            name=domain.name,
            role="source" if domain in self.study.sources else "target",
            route=route,
            scaling={choice.used[0]: Scaling(hounsfield=hounsfield, window=SOFT_TISSUE_WINDOW if hounsfield else None)},
            appearance=summarise(looks),
            marks=marks,
            histogram=mean_histogram(slices).round(5).tolist() if self.histogram_step else None,
        )


def _middle_slice(scan: Scan, geometry: Geometry, hounsfield: bool) -> np.ndarray:
    volume = nib.orientations.apply_orientation(scan.volume, turn_into(geometry.plane, scan.affine))
    scaled, _, _ = scaled_to_unit(volume, np.dtype(scan.stored_as), geometry.dimensions == 2, hounsfield)
    return np.array(scaled[len(volume) // 2])


def origin_items(study: Study, plan: Plan) -> list[Item]:
    """The training scans to translate from."""
    return [item for domain in plan.sources for item in image_items(study, domain.name)]


def destination_items(study: Study, plan: Plan) -> list[Item]:
    """The training scans whose looks are learned."""
    return [item for domain in plan.domains if domain.route for item in image_items(study, domain.name)]
