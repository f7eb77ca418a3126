"""`--set`: which stages each id goes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from scanbridge.common.errors import UserError, suggestion
from scanbridge.runs.methods import Stage
from scanbridge.runs.workflow import Workflow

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


def overrides_by_stage(overrides: Mapping[str, Any], all_stages: Sequence[Stage]) -> dict[str, dict[str, Any]]:
    """MONAI ignores a misspelt id, so each is checked against the stages' configs."""
    configs = {stage: Workflow(stage.bundle, stage.configs) for stage in all_stages}
    result: dict[str, dict[str, Any]] = {stage.title: {} for stage in all_stages}
    # An id for one stage goes last, and so wins over the same id for all.
    for key, value in sorted(overrides.items(), key=lambda pair: "." in pair[0]):
        only, _, name = key.rpartition(".")
        if name in OWN_IDS or key == "steps":
            raise UserError(f"--set {key}: use {OWN_IDS.get(name, '--steps, or STAGE.steps,')} instead.")
        stages = [stage for stage in all_stages if only in ("", stage.name)]
        if not stages:
            raise UserError(f"--set {key}: no stage {only!r}. {suggestion(only, {s.name for s in all_stages})}")
        if not any(name in configs[stage] for stage in stages):
            known = {known for stage in stages for known in configs[stage].ids()}
            raise UserError(f"--set {key}: the configs have no such id. {suggestion(name, known)}")
        for stage in stages:
            if name in configs[stage]:
                configs[stage].check_value(name, value)
                result[stage.title][name] = value
    return result
