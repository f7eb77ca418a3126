"""Making a translator's plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import nibabel as nib
import numpy as np
from monai.utils import ensure_tuple_rep

from retouch_mdt.artefacts import artefacts, filled, find_marks
from retouch_mdt.bscans import brightness_range, vendor_look
from retouch_mdt.histograms import mean_histogram
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.splits import patients_of
from scanbridge.data.study import Item, Study
from scanbridge.errors import UserError
from scanbridge.io.reading import read_image
from scanbridge.networks import check_patch, plan_network
from scanbridge.planning.appearance import summarise
from scanbridge.planning.geometry import bscan_geometry
from scanbridge.planning.plan import DomainPlan, Geometry, Plan
from scanbridge.planning.planner import Planner
from scanbridge.planning.survey import survey_scan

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
    """

    histogram_step: bool = True
    between_sources: bool = True

    def make(self) -> Plan:
        study = self.study
        several = self.between_sources and len(study.sources) > 1
        destinations = [d for d in study.domains if d in study.targets or several]
        if not destinations or len(study.domains) < 2:
            raise UserError("A translator needs two domains. Give a --target, or several --source folders.")
        cases = {domain.name: spread_over(study.training_cases(domain), SAMPLED_CASES) for domain in study.domains}
        surveys = [[survey_scan(case, is_oct=True) for case in cases[domain.name]] for domain in study.domains]
        for domain, scans in zip(study.domains, surveys, strict=True):
            if any(scan.hounsfield for scan in scans):
                raise UserError(f"{domain.folder}: holds CT, and translators are for OCT. Use adapt --method pnp.")
        geometry = bscan_geometry(surveys, ensure_tuple_rep(self.patch, 2), shrink=False)
        routes = {domain.name: route for route, domain in enumerate(destinations, start=1)}
        plan = Plan(
            bundle=self.bundle,
            network=plan_network(self.network_name, self.size, translator=True),
            geometry=geometry,
            domains=[self._plan_domain(d, routes.get(d.name, 0), cases[d.name], geometry) for d in study.domains],
            labels=[],
        )
        plan = plan.overridden_by(Path(self.overrides)) if self.overrides else plan
        check_patch(plan)
        return plan

    def continuing(self, plan: Plan) -> Plan:
        """A trained translator has modules for its own domains, and keeps those."""
        known = [domain.name for domain in plan.domains]
        if sorted(domain.name for domain in self.study.domains) != sorted(known):
            raise UserError(f"--from: that translator has the domains {', '.join(known)}. Give those, or drop --from.")
        return plan

    def _plan_domain(self, domain: Domain, route: int, cases: Sequence[Case], geometry: Geometry) -> DomainPlan:
        bscans = [_middle_bscan(case, geometry) for case in cases]
        # One patient's anatomy recurs from B-scan to B-scan, as a mark does.
        marks = find_marks(list(dict(zip(patients_of(cases).values(), bscans, strict=True)).values()))
        histogram = mean_histogram(filled(bscan, artefacts(bscan, marks)) for bscan in bscans)
        return DomainPlan(
            name=domain.name,
            role="source" if domain in self.study.sources else "target",
            route=route,
            hounsfield=False,
            window=None,
            appearance=summarise([vendor_look(bscan[None]) for bscan in bscans]),
            marks=marks,
            histogram=histogram.round(5).tolist() if self.histogram_step else None,
        )


def _middle_bscan(case: Case, geometry: Geometry) -> np.ndarray:
    scan = read_image(case.image)
    volume = nib.orientations.apply_orientation(scan.voxels, geometry.turn(scan.affine))
    black, white = brightness_range(float(volume.min()), float(volume.max()), np.dtype(scan.stored_as))
    return np.asarray((volume[len(volume) // 2] - black) / (white - black))


def source_items(study: Study, plan: Plan) -> list[Item]:
    """The training scans to translate from."""
    return [item for domain in plan.sources for item in study.image_items(domain.name)]


def destination_items(study: Study, plan: Plan) -> list[Item]:
    """The training scans whose looks are learned."""
    return [item for domain in plan.domains if domain.route for item in study.image_items(domain.name)]
