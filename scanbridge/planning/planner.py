"""Making the plan from all domains' training scans and the sources' labels. docs/plan.md gives the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.data.dataset import Domain, Structure
from scanbridge.data.structures import choose_structures, label_fields
from scanbridge.data.study import Study
from scanbridge.errors import UserError
from scanbridge.files import PathLike
from scanbridge.networks import check_patch, plan_network
from scanbridge.planning.appearance import summarise
from scanbridge.planning.plan import AXCODES, PLAN, DomainPlan, Geometry, LabelPlan, Plan, Plane
from scanbridge.planning.survey import ScanSurvey, survey_scan

THICK_SLICES = 2.5  # times the pixel size
PLANE_ACROSS: tuple[Plane, ...] = ("sagittal", "coronal", "axial")  # by R, A, S axis
SOFT_TISSUE_WINDOW = (-125.0, 275.0)
CONTEXT = 1.6  # a patch sees at most this many times the structures' extent
MISMATCH = 1.4  # fields of view differ when one is this many times another
FIELD_MARGIN = 1.2  # the common field holds this many times the largest extent of the structures
ONE_PIECE_CASES = 0.9


@dataclass(frozen=True)
class Planner:
    """Gives a config its plan. It writes nothing.

    Attributes:
        bundle: the installed bundle that will run the model.
        network_name: a built-in network, or the import path of the user's own.
        size: which of the network's sizes, by preset name.
        patch: the side of a training slab.
        overrides: a JSON file with any part of a plan.
    """

    study: Study
    bundle: str
    network_name: str
    size: str
    patch: int
    overrides: PathLike | None = None

    def stored_or_new(self, bundle_root: PathLike) -> Plan:
        return Plan.of_bundle(bundle_root) if (Path(bundle_root) / PLAN).is_file() else self.make()

    def make(self) -> Plan:
        network = plan_network(self.network_name, self.size)
        study = self.study
        structures = choose_structures(study.sources[0], study.labels)
        surveys = {}
        for domain in study.domains:
            fields = label_fields(domain, structures) if domain in study.sources else None
            surveys[domain.name] = [survey_scan(case, fields) for case in domain.part("train")]
        labelled = [scan for domain in study.sources for scan in surveys[domain.name]]
        _require_examples(structures, labelled, study.sources[0])

        def plan_for(plane: Plane, patch: tuple[int, int]) -> Plan:
            return Plan(
                bundle=self.bundle,
                network=network,
                geometry=plan_geometry(list(surveys.values()), plane, patch),
                domains=[_plan_domain(d, d in study.sources, surveys[d.name]) for d in study.domains],
                labels=[_plan_label(s, channel, labelled, plane) for channel, s in enumerate(structures, start=1)],
            )

        plan = plan_for(choose_plane(list(surveys.values())), (self.patch, self.patch))
        if self.overrides:
            # Spacing, field and offsets follow from the plane and the patch, so those two are settled first.
            chosen = plan.overridden_by(Path(self.overrides)).geometry
            plan = plan_for(chosen.plane, chosen.patch).overridden_by(Path(self.overrides))
        check_patch(plan)
        return plan


def choose_plane(domains: Sequence[Sequence[ScanSurvey]]) -> Plane:
    """The acquired plane of the most anisotropic domain if its slices are thick, else coronal as in the paper."""
    spacings = [np.median([scan.spacing for scan in scans], axis=0) for scans in domains]
    thickest = max(spacings, key=lambda spacing: spacing.max() / spacing.min())
    return PLANE_ACROSS[int(thickest.argmax())] if thickest.max() > THICK_SLICES * thickest.min() else "coronal"


def plan_geometry(domains: Sequence[Sequence[ScanSurvey]], plane: Plane, patch: tuple[int, int]) -> Geometry:
    views = np.array([_along(plane, np.median([scan.field_of_view for scan in scans], axis=0)) for scans in domains])
    extents = np.array([_along(plane, scan.extent) for scans in domains for scan in scans if scan.extent is not None])
    common = views.min(axis=0)

    seen = np.minimum(common, CONTEXT * np.median(extents, axis=0))
    finest = min(_along(plane, np.median([scan.spacing for scan in scans], axis=0))[1:].min() for scans in domains)
    # A small structure gets more context rather than a grid much finer than the scans'.
    pixel = max((seen[1:] / patch).max(), min(finest, (common[1:] / patch).max()))
    # Neighbouring slices are equally far apart in all domains, and none is invented for the thickest.
    thickness = max(_along(plane, np.median([scan.spacing for scan in scans], axis=0))[0] for scans in domains)

    field = None
    if (views.max(axis=0) > MISMATCH * common).any():
        field = _rounded(np.maximum(common, FIELD_MARGIN * extents.max(axis=0)))
    return Geometry(plane=plane, spacing=_rounded([max(thickness, pixel), pixel, pixel]), patch=patch, field=field)


def _along(plane: Plane, ras: np.ndarray, signed: bool = False) -> np.ndarray:
    """Reorder an R, A, S triple as slice, row, column."""
    codes = AXCODES[plane]
    signs = np.array([-1 if signed and code in "LPI" else 1 for code in codes])
    return signs * ras[["RLAPSI".index(code) // 2 for code in codes]]


def _rounded(values: Any) -> Any:
    return tuple(float(f"{value:.4g}") for value in values)


def _require_examples(structures: Sequence[Structure], scans: Sequence[ScanSurvey], source: Domain) -> None:
    for channel, structure in enumerate(structures, start=1):
        if not any(channel in scan.structures for scan in scans):
            raise UserError(
                f"{source.folder}: no training label holds {structure.name!r} (value {structure.values[0]}). "
                "List the structures that it has with --labels."
            )


def _plan_domain(domain: Domain, is_source: bool, scans: Sequence[ScanSurvey]) -> DomainPlan:
    hounsfield = 2 * sum(scan.hounsfield for scan in scans) > len(scans)
    for case, scan in zip(domain.part("train"), scans, strict=True):
        if scan.hounsfield != hounsfield:
            raise UserError(
                f"{case.image}: is {'not ' if hounsfield else ''}CT in Hounsfield units, unlike most of its folder. "
                "Keep one modality in a folder."
            )
    return DomainPlan(
        name=domain.name,
        role="source" if is_source else "target",
        hounsfield=hounsfield,
        window=_plan_window(scans) if hounsfield else None,
        appearance=summarise([scan.appearance for scan in scans]),
    )


def _plan_window(scans: Sequence[ScanSurvey]) -> tuple[float, float]:
    """The soft-tissue window, widened to the structures' own values where there are labels: lung or bone, say."""
    low, high = SOFT_TISSUE_WINDOW
    for channel in {channel for scan in scans for channel in scan.structures}:
        ranges = [scan.structures[channel].intensities for scan in scans if channel in scan.structures]
        darkest, brightest = np.median(ranges, axis=0).round().tolist()
        low, high = min(low, darkest), max(high, brightest)
    return low, high


def _plan_label(structure: Structure, channel: int, scans: Sequence[ScanSurvey], plane: Plane) -> LabelPlan:
    examples = [scan.structures[channel] for scan in scans if channel in scan.structures]
    return LabelPlan(
        name=structure.name,
        value=structure.values[0],
        one_piece=bool(np.mean([example.one_piece for example in examples]) >= ONE_PIECE_CASES),
        offset=_rounded(_along(plane, np.median([example.offset for example in examples], axis=0), signed=True)),
        spread=_rounded(_along(plane, np.median([example.spread for example in examples], axis=0))),
        volume=_rounded([np.median([example.volume for example in examples])])[0],
    )
