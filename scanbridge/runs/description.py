"""A run, with everything about it decided and checked. `resolving.py` makes one, and `training.py` carries it out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from scanbridge.data.stored_splits import StoredSplits
from scanbridge.data.study import Study
from scanbridge.planning.plan import Plan
from scanbridge.runs.folder import Digests, RunFolder
from scanbridge.runs.methods import Method, Stage
from scanbridge.runs.request import Request
from scanbridge.runs.workflow import Workflow


@dataclass(frozen=True)
class Job:
    """One stage of a run.

    Attributes:
        ids: the user's `--set` for it.
        values: what its configs are given, apart from the folders that it reads and writes.
    """

    stage: Stage
    ids: Mapping[str, Any]
    values: Mapping[str, Any]

    @property
    def title(self) -> str:
        return self.stage.title

    def workflow(self, ids: Mapping[str, Any] | None = None, **values: Any) -> Workflow:
        return Workflow(self.stage.bundle, self.stage.configs, {**self.ids, **(ids or {})}, **{**self.values, **values})


@dataclass(frozen=True)
class Run:
    """Nothing has been written yet.

    Attributes:
        method: the one that is run. With `--from` it may be another than the request names.
        minutes: the budget, if it is one of time.
        start, baseline: the bundles of `--from`, and of the model that the report compares with.
        plans: by title, of each stage that starts a model.
        main: the first of those stages that the final model may come from.
        settings, configs: all that decides the result. A run resumes only with the same.
    """

    request: Request
    method: Method
    folder: RunFolder
    device: torch.device
    preset: str
    minutes: float | None
    study: Study
    splits: StoredSplits
    start: Path | None
    baseline: Path | None
    jobs: tuple[Job, ...]
    plans: Mapping[str, Plan]
    main: Job
    settings: dict[str, Any]
    configs: Digests

    @property
    def plan(self) -> Plan:
        return self.plans[self.main.title]

    @property
    def unadapted(self) -> Path | None:
        """The model from before any stage had looked at a target, if one did."""
        if self.baseline or self.method.adds_targets:
            return self.baseline or self.start
        return None if self.jobs[-1] is self.main else self.product(self.main)

    def product(self, job: Job, stages_dir: Path | None = None) -> Path:
        """Where a stage leaves its bundle or its data. A trial gives a `stages_dir` of its own."""
        return (stages_dir or self.folder.stages) / job.title / ("bundle" if job.stage.makes_model else "data")

    def workflow(
        self, job: Job, ids: Mapping[str, Any] | None = None, stages_dir: Path | None = None, **values: Any
    ) -> Workflow:
        """A stage with its plan, and joined to the stages that it comes after."""
        stage, joints = job.stage, dict[str, Any]()
        if stage.trains:
            joints |= {"bundle_root": self.product(job, stages_dir), "output_dir": stages_dir or self.folder.stages}
        if stage.plans:
            joints["plan"] = self.plans[job.title]
        if stage.takes:
            earlier = [self.product(other, stages_dir) for other in self.jobs if other.title in stage.after]
            joints[stage.takes] = earlier if stage.chooses else earlier[0]
        return job.workflow(ids, **joints | values)
