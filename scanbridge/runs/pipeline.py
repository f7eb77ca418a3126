"""Turning a request's stages into workflows."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from scanbridge.common.errors import UserError, suggestion
from scanbridge.data.checking.check import check_study
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.data.study import Study
from scanbridge.devices import choose_device
from scanbridge.planning.plan import Plan
from scanbridge.runs.folder import RunFolder
from scanbridge.runs.methods import Method, Stage, method_of
from scanbridge.runs.request import Request
from scanbridge.runs.workflow import Workflow
from scanbridge.sampling.corrections import model_domain
from scanbridge.sharing.models import find_bundle

# Ids that the command sets itself, and the option that reaches each.
OWN_IDS = {
    **dict.fromkeys(("bundle_root", "output_dir", "cache_dir", "stage", "stage_dir"), "--out"),
    **dict.fromkeys(("dataset_dir", "study"), "--source"),
    **dict.fromkeys(("target_dir", "target"), "--target"),
    **dict.fromkeys(("plan", "plan_overrides"), "--plan"),
    **{"encoder": "--encoder", "fold": "--fold", "rename": "--rename"},
    **dict.fromkeys(("device", "device_name"), "--device"),
    **{"initial_bundle": "--from", "labels": "--labels", "test_cases": "--test-cases", "seed": "--seed"},
    **{"network_name": "--network", "trust": "--trust", "route": "--target", "channels": "--channels"},
}


class Link(NamedTuple):
    stage: Stage
    values: dict[str, Any]
    product: Path


class Pipeline:
    """A request with its data found and its stages chosen. Nothing is written until a workflow runs."""

    def __init__(self, request: Request) -> None:
        self.request, self.folder = request, RunFolder(request.out)
        self.device = choose_device(request.device)
        self.preset = request.preset or ("gpu" if self.device.type == "cuda" else "cpu")
        self.method = method_of(request.command, request.method)
        labelled = self.method.needs_labels
        stored = StoredSplits.of_run(self.folder.path) if self.folder.has_progress else None
        self.start = find_bundle(request.start, translator=not labelled) if request.start else None
        start_plan = Plan.of_bundle(self.start) if self.start else None
        self.study = Study(
            *(request.sources, request.targets, request.labels, request.test_cases, labelled),
            earlier_use=stored.use_of if stored else None,
            fold=request.fold,
            rename=request.rename,
            most_files=max(1, len(start_plan.stored_channels)) if start_plan else 1,
        )
        if start_plan and self.method.without_source and not self.study.given_sources:
            self._add_targets(start_plan, method_of(request.command, self.method.without_source))
        elif self.method.adds_targets:
            raise UserError(f"--method {request.method} needs --from MODEL, and no --source but corrected cases.")
        else:
            self.study.require_sources()
        if self.study.corrections and not self.method.learns_corrections:
            raise UserError(f"--method {request.method} cannot learn from a target's labels. Use the default method.")
        self.voxel_digests = self._check(stored)
        if start_plan and self.method.on_target_labels:
            self._match_domains(start_plan, method_of(request.command, self.method.on_target_labels))
        self.stages = self.method.stages_for(self.preset, len(self.study.targets))
        # The stage that starts the final model, to which --network, --plan and --from apply.
        self.main = [stage for stage in self.stages if stage.plans][-1]
        self.baseline = find_bundle(request.baseline) if request.baseline else self.start if self.fine_tunes else None
        self.trust = request.is_trusted
        self.overrides = self._overrides_by_stage()

    @property
    def fine_tunes(self) -> bool:
        return self.method.corrects

    def _check(self, stored: StoredSplits | None) -> dict[Path, str]:
        """Check the data, unless the run has met all its scans before. Returns the hashes of those that were read."""
        domains = self.study.given_sources + self.study.targets
        if stored and all(stored.use_of(domain, case) for domain in domains for case in domain.cases):
            return {}
        findings = check_study(self.study, same_structures=self.start is None)
        findings.report()
        return {case.image: seen.voxels for case, seen in findings.seen.items()}

    def _add_targets(self, plan: Plan, method: Method) -> None:
        """A folder that is called like one of the model's domains is still a new one, so it gets a number."""
        self.method, self.request = method, replace(self.request, method=method.name)
        known, names = plan.domain_choices[1:], [target.name for target in self.study.targets]
        for index, name in enumerate(names):
            if name in known:
                names[index] = next(f"{name}-{n}" for n in count(2) if f"{name}-{n}" not in known + names)
        self.study = self.study.with_target_names(names)

    def _match_domains(self, plan: Plan, on_target_labels: Method) -> None:
        """Call the labelled folders what the model calls them. Labels of one of its targets mean fine-tuning."""
        names = [model_domain(domain, plan) for domain in self.study.sources]
        for name in names:
            if names.count(name) > 1:
                raise UserError(f"Several --source folders are the model's domain {name!r}. Put their cases in one.")
        if {*names, *(domain.name for domain in self.study.targets)} & {target.name for target in plan.targets}:
            self.method, self.request = on_target_labels, replace(self.request, method=on_target_labels.name)
        # Corrected cases are few, and fine-tuning has no use for a validation score.
        self.study = self.study.with_source_names(names, validates=not self.fine_tunes)

    def _overrides_by_stage(self) -> dict[str, dict[str, Any]]:
        """MONAI ignores a misspelt id, so each is checked against the stages' configs."""
        configs = {stage: Workflow(stage.bundle, stage.configs) for stage in self.stages}
        result: dict[str, dict[str, Any]] = {stage.title: {} for stage in self.stages}
        # An id for one stage goes last, and so wins over the same id for all.
        for key, value in sorted(self.request.overrides.items(), key=lambda pair: "." in pair[0]):
            only, _, name = key.rpartition(".")
            if name in OWN_IDS or key == "steps":
                raise UserError(f"--set {key}: use {OWN_IDS.get(name, '--steps, or STAGE.steps,')} instead.")
            stages = [stage for stage in self.stages if only in ("", stage.name)]
            if not stages:
                raise UserError(f"--set {key}: no stage {only!r}. {suggestion(only, {s.name for s in self.stages})}")
            if not any(name in configs[stage] for stage in stages):
                known = {known for stage in stages for known in configs[stage].ids()}
                raise UserError(f"--set {key}: the configs have no such id. {suggestion(name, known)}")
            for stage in stages:
                if name in configs[stage]:
                    configs[stage].check_value(name, value)
                    result[stage.title][name] = value
        return result

    def workflow(self, stage: Stage, ids: dict[str, Any] | None = None, **values: Any) -> Workflow:
        request = self.request
        given = {"study": self.study, "device": self.device, "seed": request.seed, "trust": self.trust}
        given |= {"cache_dir": request.shared / "cache" if request.shared else self.folder.cache, "stage": stage.title}
        given["same_settings"] = True  # the run's record vouches for them
        optional: dict[str, Any] = {"target": stage.target, "channels": request.channels}
        if stage.target and self.method.adds_targets:  # the model may have targets before it
            optional["target"] = self.study.targets[stage.target - 1].name
        if stage is self.main:
            optional |= {"network_name": request.network, "plan_overrides": request.plan, "encoder": request.encoder}
        given |= {name: value for name, value in optional.items() if value is not None}
        return Workflow(stage.bundle, stage.configs, self.overrides[stage.title] | (ids or {}), **given | values)

    def config_digests(self) -> dict[str, dict[str, str]]:
        """By stage, a hash of what each id holds in the installed configs."""
        return {stage.title: Workflow(stage.bundle, stage.configs).digests() for stage in self.stages}

    def chained(self, plans: dict[str, Plan], stages_dir: Path) -> list[Link]:
        """Each stage with the values that join it to the one before, and where its product will be."""
        chain: list[Link] = []
        for stage in self.stages:
            product = stages_dir / stage.title / ("bundle" if stage.trains else "data")
            values: dict[str, Any] = {"bundle_root": product, "output_dir": stages_dir} if stage.trains else {}
            if stage.plans:
                values |= {"plan": plans[stage.title], "initial_bundle": self.start if stage is self.main else None}
            if stage.takes:
                values[stage.takes] = chain[-1].product
            chain.append(Link(stage, values, product))
        return chain

    def make_plans(self) -> dict[str, Plan]:
        """A plan for each stage that starts a model: from the data, or that of the model to start from."""
        plans = {
            stage.title: self._start_plan(self.start)
            if self.start and stage is self.main
            else self.workflow(stage)["planner"].make()
            for stage in self.stages
            if stage.plans
        }
        network, channels = plans[self.main.title].network.name, plans[self.main.title].channels
        if len(channels) > 1 and any(plan.is_translator for plan in plans.values()):
            raise UserError(
                f"--method {self.request.method} uses a translator, which takes one channel, and the scans have "
                f"{', '.join(channels)}. Pick one with --channels, or for colour pictures give --channels grey."
            )
        for stage in self.stages:
            if stage.networks and network not in stage.networks and "." not in network:
                raise UserError(f"--method {self.request.method} needs the network {stage.networks[0]}, not {network}.")
        if self.baseline and Plan.of_bundle(self.baseline).structures != plans[self.main.title].structures:
            raise UserError(
                f"{self.request.baseline}: segments other structures than this run. Choose another --baseline."
            )
        return plans

    def _start_plan(self, start: Path) -> Plan:
        request, plan = self.request, Plan.of_bundle(start)
        if request.plan or request.labels or request.network or request.channels is not None:
            raise UserError(
                "--from keeps its model's plan, so it does not go with --plan, --labels, --channels or --network."
            )
        if self.method.adds_targets:
            return self.workflow(self.main)["planner"].with_new_targets(plan)  # type: ignore[no-any-return]
        if plan.locator_route is not None or self.method.from_scratch:
            raise UserError("--from does not go with a cascade, whose two networks are trained from scratch.")
        if self.fine_tunes:
            self.workflow(self.main)["planner"].on_fixed_grid(plan)  # only to check: the plan describes the source
            return plan
        if plan.extra_routes and not plan.is_translator and not any(stage.target for stage in self.stages):
            raise UserError(
                f"{request.start}: is adapted, and training it further would undo that. "
                "Give labels of its target to fine-tune that, or use adapt --from, which adapts it again."
            )
        return self.workflow(self.main)["planner"].continuing(plan)  # type: ignore[no-any-return]
