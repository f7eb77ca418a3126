"""Turning a request's stages into workflows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from scanbridge.data.study import Study
from scanbridge.devices import choose_device
from scanbridge.errors import UserError, suggestion
from scanbridge.planning.plan import Plan
from scanbridge.runs.folder import RunFolder, find_bundle
from scanbridge.runs.methods import Stage, stages_of
from scanbridge.runs.request import Request
from scanbridge.runs.workflow import Workflow

# Ids that the command sets itself, and the option that reaches each.
OWN_IDS = {
    **dict.fromkeys(("bundle_root", "output_dir", "cache_dir", "stage", "stage_dir"), "--out"),
    **dict.fromkeys(("dataset_dir", "study"), "--source"),
    **dict.fromkeys(("target_dir", "target"), "--target"),
    **dict.fromkeys(("plan", "plan_overrides"), "--plan"),
    **dict.fromkeys(("device", "device_name"), "--device"),
    **{"initial_bundle": "--from", "labels": "--labels", "test_cases": "--test-cases", "seed": "--seed"},
    **{"network_name": "--network", "trust": "--trust"},
}


class Pipeline:
    """A request with its data found and its stages chosen. Nothing is written until a workflow runs."""

    def __init__(self, request: Request) -> None:
        self.request, self.folder = request, RunFolder(request.out)
        self.device = choose_device(request.device)
        self.preset = request.preset or ("gpu" if self.device.type == "cuda" else "cpu")
        self.study = Study(request.sources, request.targets, request.labels, request.test_cases)
        self.stages = stages_of(request.command, request.method, self.preset, len(self.study.targets))
        self.start = find_bundle(request.start) if request.start else None
        self.trust = request.trust or "." in (request.network or "")  # an import path that the user typed
        self.overrides = self._overrides_by_stage()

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
        given = {
            "study": self.study,
            "device": self.device,
            "seed": request.seed,
            "plan_overrides": request.plan,
            "trust": self.trust,
            "cache_dir": self.folder.cache,
            "output_dir": self.folder.stages,
            "stage": stage.title,
        }
        optional = {"network_name": request.network, "target": stage.target}
        given |= {name: value for name, value in optional.items() if value is not None}
        return Workflow(stage.bundle, stage.configs, self.overrides[stage.title] | (ids or {}), **given | values)

    def chained(self, plan: Plan, stages_dir: Path) -> list[tuple[Stage, dict[str, Any]]]:
        """Each stage with the values that make it write its own bundle, starting from the one before."""
        chain, previous = [], self.start
        for stage in self.stages:
            bundle = stages_dir / stage.title / "bundle"
            values = {"bundle_root": bundle, "initial_bundle": previous, "output_dir": stages_dir}
            chain.append((stage, values if chain else values | {"plan": plan}))
            previous = bundle
        return chain

    def make_plan(self) -> Plan:
        """A new plan from the data, or the plan of the model to start from."""
        if self.start is None:
            return self.workflow(self.stages[0])["planner"].make()  # type: ignore[no-any-return]
        request, plan = self.request, Plan.of_bundle(self.start)
        if request.plan or request.labels or request.network:
            raise UserError("--from keeps its model's plan, so --plan, --labels and --network cannot be given with it.")
        wanted = [domain.name for domain in plan.targets]
        adapts = any(stage.target for stage in self.stages)
        if plan.extra_routes and not adapts:
            raise UserError(
                f"{request.start}: is adapted, and training it further would undo that. "
                "Use adapt --from with the same method, which adapts it again."
            )
        if self.study.targets and [domain.name for domain in self.study.targets] != wanted:
            raise UserError(f"{request.start}: was planned for the targets {wanted}. Give those, or drop --from.")
        return plan
