"""Making the plan from all domains' training scans and the sources' labels. docs/plan.md gives the rules."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, read_json
from scanbridge.common.stored import PLAN
from scanbridge.data.dataset import Domain, Structure
from scanbridge.data.labels.labelling import labelling_of, labelling_to_train
from scanbridge.data.labels.structures import choose_structures
from scanbridge.data.study import Study
from scanbridge.io.channels import ChannelChoice
from scanbridge.planning.anatomy import anatomy_of
from scanbridge.planning.angle import has_fixed_angle, show_layers
from scanbridge.planning.answering import counterpart, folder_digest
from scanbridge.planning.appearance import SOFT_TISSUE_WINDOW, summarise
from scanbridge.planning.catalogue import check_patch, plan_network, stride_of
from scanbridge.planning.channels import Wanted, choose_channels
from scanbridge.planning.contract import Plane, Scaling
from scanbridge.planning.geometry import (
    LARGEST_PATCH,
    choose_plane,
    fullest,
    plan_geometry,
    rounded,
    with_fitting_patch,
)
from scanbridge.planning.modality import with_ambiguity
from scanbridge.planning.outline import Outline
from scanbridge.planning.plan import MEASURED, Appearance, DomainPlan, Plan, is_untrained
from scanbridge.planning.signature import LabelPlan
from scanbridge.planning.survey import ScanSurvey, survey_scan
from scanbridge.planning.survival import refined, sharpened, survival

VANISHED = 0.3  # Dice on the grid

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planner:
    """Gives a config its plan. It writes nothing.

    Attributes:
        bundle: the installed bundle that will run the model.
        network_name: a built-in network, or the import path of the user's own.
        size: which of the network's sizes, by preset name.
        patch: the side of a training slab, or its rows and columns. None chooses one near `usual_patch`.
        overrides: a JSON file with any part of a plan.
        tight_field: whether to cut every scan to the structures, as a cascade does.
        ct_window: whether CT is shown in a fixed window. Without one it is scaled like MR, as in PnP-AdaNet.
        by_tissue: whether z-scores leave out air and padding. PnP-AdaNet's do not.
        channels: those to take, by name or number. By default all are taken.
    """

    study: Study
    bundle: str
    network_name: str
    size: str
    patch: int | Sequence[int] | None
    overrides: PathLike | None = None
    tight_field: bool = False
    ct_window: bool = True
    channels: Wanted = None
    by_tissue: bool = True
    usual_patch: int = 128

    def stored_or_new(self, bundle_root: PathLike) -> Plan:
        is_stored = (Path(bundle_root) / PLAN).is_file() or (is_untrained(bundle_root) and self.study.is_empty)
        return Plan.of_bundle(bundle_root) if is_stored else self.make()

    def make(self) -> Plan:
        self.study.require_sources()
        return self._make(choose_channels(self.study.domains, self.channels))

    def _make(self, choice: ChannelChoice) -> Plan:
        network = plan_network(self.network_name, self.size)
        study = self.study
        structures = choose_structures(study.sources[0], study.labels)
        surveys, is_oct = {}, any(domain.is_oct for domain in study.domains)
        domains = study.sources + study.targets
        for domain in domains:
            labelling = (
                labelling_to_train(domain, structures, domain.part("train")) if domain in study.sources else None
            )
            surveys[domain.name] = [
                survey_scan(case, labelling, is_oct, self._asks_for_2d(), choice) for case in domain.part("train")
            ]
        labelled = [scan for domain in study.sources for scan in surveys[domain.name]]
        _require_examples(structures, labelled, study.sources[0])

        windows = {name: _plan_window(labelled, n) if self.ct_window else None for n, name in enumerate(choice.used)}
        outlines = _outlines(labelled, len(structures))
        planned = [plan_domain(d, d in study.sources, surveys[d.name], windows, self.by_tissue) for d in domains]
        planned = with_ambiguity(planned, {name: [scan.look for scan in scans] for name, scans in surveys.items()})

        def plan_for(plane: Plane | None, patch: int | Sequence[int] | None) -> Plan:
            labels = [
                LabelPlan(name=structure.name, value=structure.values[0], anatomy=anatomy_of(number, labelled, plane))
                for number, structure in enumerate(structures, start=1)
            ]
            start = rows_and_columns(patch or self.usual_patch)
            coarse = plan_geometry(list(surveys.values()), plane, start, self.tight_field)
            oct_ = any(scan.is_oct for scan in labelled)
            is_fixed = has_fixed_angle(fullest(labelled), plane)
            # Where structures are told apart by their places, a patch must go on seeing as much.
            least_pixel = min(coarse.spacing[1:]) / (1 if patch else LARGEST_PATCH) if is_fixed and not oct_ else 0
            geometry = sharpened(outlines, refined(outlines, coarse), least_pixel)
            geometry = geometry if patch else with_fitting_patch(geometry, labelled, stride_of(network))
            is_upright = oct_ or is_fixed or show_layers(list(surveys.values()))
            turns = {"mirror": coarse.mirror and (oct_ or not _has_sides(labels)), "any_angle": not is_upright}
            return Plan(
                bundle=self.bundle,
                oct=oct_,
                network=network,
                geometry=geometry.model_copy(update=turns),
                channels=choice.used,
                stored_channels=choice.stored,
                domains=planned,
                labels=labels,
            )

        plan = plan_for(choose_plane(list(surveys.values())), self.patch)
        if self.overrides:
            # Spacing, field and offsets follow from the plane and the patch, so those two are settled first.
            chosen = plan.overridden_by(Path(self.overrides)).geometry
            patch = chosen.patch[1:] if "patch" in self._asked_geometry() else self.patch
            plan = plan_for(chosen.plane, patch).overridden_by(Path(self.overrides))
        check_patch(plan)
        return _with_grid_dice(plan, outlines, "Leave the spacing out of --plan, and a finer one is chosen.")

    def continuing(self, plan: Plan) -> Plan:
        """A trained model's plan, to train on with. Network, grid and labels stay; the study adds its domains."""
        plan = self.on_fixed_grid(plan)
        if not self.study.targets:
            return plan.unadapted()
        # A domain that was adapted to may now come with labels, and a source may now be a target.
        labelled, unlabelled = ({domain.name for domain in each} for each in (self.study.sources, self.study.targets))
        sources = [
            domain.model_copy(update={"role": "source"})
            for domain in plan.unadapted().domains
            if domain.name in labelled or (domain.role == "source" and domain.name not in unlabelled)
        ]
        study = self.study.with_labels([label.name for label in plan.labels])
        by_tissue = plan.domains[0].scalings[0].by_tissue
        fresh = replace(self, study=study, by_tissue=by_tissue)._make(plan.channel_choice)
        trained = {name: s for domain in sources[::-1] for name, s in domain.scaling.items() if s.hounsfield}
        added = []
        for domain in (d for d in fresh.domains if d.name not in {source.name for source in sources}):
            scaling = {name: trained.get(name, s) if s.hounsfield else s for name, s in domain.scaling.items()}
            added.append(domain.model_copy(update={"scaling": scaling}))
        field = fresh.geometry.field if fresh.geometry.plane == plan.geometry.plane else plan.geometry.field
        geometry = plan.geometry.model_copy(update={"field": field})
        return plan.model_copy(update={"domains": sources + added, "geometry": geometry})

    def with_new_targets(self, plan: Plan) -> Plan:
        """A trained model's plan with the study's targets as its latest domains, each in place of any namesake."""
        if not self.study.targets:
            raise UserError("No target was given. Name the folder of scans to adapt to as target_dir.")
        is_2d, first = plan.geometry.plane is None, plan.domains[0].scalings[0]
        cts = {name: s.window for domain in plan.domains[::-1] for name, s in domain.scaling.items() if s.hounsfield}
        windows = {name: cts.get(name, SOFT_TISSUE_WINDOW) for name in plan.channels}
        targets, looks = [], {}
        for domain in self.study.targets:
            scans = [survey_scan(case, None, plan.oct, is_2d, plan.channel_choice) for case in domain.part("train")]
            if not is_2d and any(scan.is_2d for scan in scans):
                raise UserError(f"{domain.folder}: holds OCT or pictures, and the model is for body volumes.")
            target = plan_domain(domain, False, scans, windows, first.by_tissue)
            if domain.name in plan.domain_names:
                target = _in_place_of_namesake(target, plan, domain.folder)
            else:  # until it has a route of its own, it shares that of the domain which has served its scans
                known = plan.domain(counterpart(target, plan) or plan.domains[0].name)
                target = target.model_copy(update={"route": known.route, "held_out_dice": known.held_out_dice})
            targets.append(target.model_copy(update={"generation": plan.generation + 1}))
            looks[domain.name] = [scan.look for scan in scans]
        others = [domain for domain in plan.domains if domain.name not in looks]
        return plan.model_copy(update={"domains": with_ambiguity(others + targets, looks)})

    def on_fixed_grid(self, plan: Plan) -> Plan:
        """A trained model's plan, with the grid Dice of this study's labels."""
        scans = []
        for domain in self.study.sources:
            cases = domain.part("train")
            labelling = labelling_of(domain, plan.structures, cases, expected=())
            scans += [
                survey_scan(case, labelling, is_2d=plan.geometry.plane is None, choice=plan.channel_choice)
                for case in cases
            ]
        remedy = "Train without --from, which plans a finer grid."
        return _with_grid_dice(plan, _outlines(scans, len(plan.labels)), remedy)

    def _asked_geometry(self) -> dict[str, Any]:
        geometry = read_json(Path(self.overrides)).get("geometry") if self.overrides else None
        return geometry if isinstance(geometry, dict) else {}

    def _asks_for_2d(self) -> bool:
        return self._asked_geometry().get("plane", "") in (None, "bscan")  # the latter is plan format 2's word


def _in_place_of_namesake(target: DomainPlan, plan: Plan, folder: Path) -> DomainPlan:
    """It takes over that domain's route, and the scaling that the route has learned."""
    known = plan.domain(target.name)
    if [scaling.hounsfield for scaling in target.scalings] != [scaling.hounsfield for scaling in known.scalings]:
        raise UserError(
            f"{folder}: is {'not ' * known.hounsfield}CT in Hounsfield units, unlike the model's domain "
            f"{known.name!r}, whose place it would take. Give it another name, as NAME=PATH."
        )
    # The earlier scans are of this domain too, and a few new ones would understate how much it varies.
    old, new = known.appearance, target.appearance
    spread = np.hypot(np.maximum(old.spread, new.spread), np.subtract(old.mean, new.mean)).round(4).tolist()
    kept = {key: getattr(known, key) for key in ("route", "scaling", "corrected", "judge", *MEASURED)}
    return target.model_copy(update=kept | {"appearance": Appearance(mean=new.mean, spread=spread)})


def _has_sides(labels: Sequence[LabelPlan]) -> bool:
    """Whether two structures lie on opposite sides, as the lungs do. Mirroring would teach each as the other."""
    sides = {np.sign(label.usual.offset[2]) for label in labels if abs(label.usual.offset[2]) > label.usual.spread[2]}
    return len(sides) > 1


def rows_and_columns(patch: int | Sequence[int]) -> tuple[int, int]:
    rows, columns = np.broadcast_to(patch, 2).tolist()
    return rows, columns


def _outlines(scans: Sequence[ScanSurvey], structures: int) -> list[list[Outline]]:
    channels = range(1, structures + 1)
    return [[scan.structures[c].outline for scan in scans if c in scan.structures] for c in channels]


def _with_grid_dice(plan: Plan, structures: Sequence[Sequence[Outline]], remedy: str) -> Plan:
    """A grid that the user chose is kept, but never in silence, and not if a structure is all but gone on it."""
    labels = []
    for label, outlines in zip(plan.labels, structures, strict=True):
        if outlines:
            dice, margin = survival(outlines, plan.geometry)
            loss = f"The grid is too coarse for {label.name!r}, whose labels keep a Dice of {100 * dice:.0f} on it."
            if dice < VANISHED:
                raise UserError(f"{loss} {remedy}")
            if margin < 0:
                logger.warning("warning: %s %s", loss, remedy)
            label = label.model_copy(update={"grid_dice": round(100 * dice, 1)})
        labels.append(label)
    return plan.model_copy(update={"labels": labels})


def _require_examples(structures: Sequence[Structure], scans: Sequence[ScanSurvey], source: Domain) -> None:
    for channel, structure in enumerate(structures, start=1):
        if not any(channel in scan.structures for scan in scans):
            raise UserError(
                f"{source.folder}: no training label holds {structure.name!r} (value {structure.values[0]}). "
                "List the structures that it has with --labels."
            )


def plan_domain(
    domain: Domain,
    is_source: bool,
    scans: Sequence[ScanSurvey],
    windows: Mapping[str, tuple[float, float] | None],
    by_tissue: bool = False,
) -> DomainPlan:
    """`windows` has each channel's, in case it is CT."""
    scaling = {}
    for channel, (name, window) in enumerate(windows.items()):
        hounsfield = 2 * sum(scan.hounsfield[channel] for scan in scans) > len(scans)
        for case, scan in zip(domain.part("train"), scans, strict=True):
            if scan.hounsfield[channel] != hounsfield:
                which = f"its channel {name} " * (len(windows) > 1)
                raise UserError(
                    f"{case.image}: {which}is {'not ' * hounsfield}CT in Hounsfield units, unlike most of its folder. "
                    "Keep one modality in a folder."
                )
        scaling[name] = Scaling(hounsfield=hounsfield, window=window if hounsfield else None, by_tissue=by_tissue)
    sides = [np.sqrt((scan.field_of_view / scan.spacing)[1:].prod()) for scan in scans]
    return DomainPlan(
        name=domain.name,
        role="source" if is_source else "target",
        scaling=scaling,
        appearance=summarise([scan.look.soft_tissue for scan in scans]),
        folder=folder_digest(domain),
        picture_sides=rounded([min(sides), max(sides)]) if scans[0].is_2d else None,
    )


def _plan_window(scans: Sequence[ScanSurvey], channel: int) -> tuple[float, float]:
    """The soft-tissue window, widened to the labelled structures' values, such as lung's. All domains share it."""
    low, high = SOFT_TISSUE_WINDOW
    cts = [scan for scan in scans if scan.hounsfield[channel]]
    for number in {number for scan in cts for number in scan.structures}:
        ranges = [scan.structures[number].intensities[channel] for scan in cts if number in scan.structures]
        darkest, brightest = np.median(ranges, axis=0).round().tolist()
        low, high = min(low, darkest), max(high, brightest)
    return low, high
