"""A training command from start to end: check, plan, budget, stages, bundle, and only then scores."""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from scanbridge.errors import UserError
from scanbridge.files import digest, read_json
from scanbridge.io.formats import content_digest
from scanbridge.networks import WEIGHTS
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import PLAN, Plan
from scanbridge.report.page import write_report
from scanbridge.runs.budget import share_steps, steps_in
from scanbridge.runs.pipeline import Pipeline
from scanbridge.runs.request import CPU_MINUTES, Request
from scanbridge.runs.scoring import score_run
from scanbridge.runs.splits import StoredSplits

HANDLERS = "train#trainer#train_handlers"
TRIAL_STEPS = 24  # enough for the paper's 20:1 schedule to reach a joint step
# The share of the time left that goes into steps. Validation, locating, scoring and the report take the rest.
STEP_SHARE = 0.9

logger = logging.getLogger(__name__)


def run_training(request: Request, started: float | None = None) -> dict[str, Any]:
    """Run or resume a request, and return its `metrics.json`.

    Args:
        started: `time.monotonic()` at the command's start, from which `minutes` count.
    """
    started = started or time.monotonic()
    pipeline = Pipeline(request)
    folder = pipeline.folder
    splits = StoredSplits.of_study(pipeline.study)
    settings = _settings(pipeline, splits)
    with folder.locked():
        record = folder.record()
        # A run that failed before its first step holds nothing to protect, so a corrected command may reuse it.
        resuming = record is not None and any(folder.stages.glob("*/checkpoint.pt"))
        if record and resuming:
            folder.require_same(record["settings"], settings)
        plan = Plan.load(folder.path / PLAN) if resuming else pipeline.make_plan()
        logger.info("\n".join(f"{heading:<11}{text}" for heading, text in describe(plan)))

        if record and resuming:
            steps = record["steps"]
        else:
            folder.save_record(settings, None)
            plan.save(folder.path / PLAN)
            splits.including(StoredSplits.beside(pipeline.start) if pipeline.start else None).save(folder.path)
            steps = _budget(pipeline, plan, started)
            folder.save_record(settings, steps)
        logger.info("%-11s%s", "Steps", ", ".join(f"{stage} {count}" for stage, count in steps.items()))

        bundles = _run_stages(pipeline, plan, steps)
        _publish(bundles[-1], folder.bundle)
        logger.info("Wrote %s", folder.bundle)
        metrics = score_run(pipeline, before=bundles[0] if len(bundles) > 1 else None)
        write_report(pipeline, metrics)
        return metrics


def _settings(pipeline: Pipeline, splits: StoredSplits) -> dict[str, Any]:
    """All that decides the result, in the form in which JSON stores it."""
    request = pipeline.request
    tables = [[(s.name, s.values) for s in domain.structures] for domain in pipeline.study.sources]
    settings = {
        "command": request.command,
        "--method": request.method,
        "--preset": pipeline.preset,
        "--steps": request.steps,
        "--minutes": _minutes(pipeline),
        "--network": request.network,
        "--labels": request.labels,
        "--test-cases": request.test_cases,
        "--plan": read_json(request.plan) if request.plan else None,
        "--from": content_digest(pipeline.start / WEIGHTS) if pipeline.start else None,
        "--seed": request.seed,
        "--set": dict(request.overrides),
        "data": digest([tables, [case for case in splits.cases if case["use"] != "test"]]),
    }
    return json.loads(json.dumps(settings))  # type: ignore[no-any-return]


def _minutes(pipeline: Pipeline) -> float | None:
    request = pipeline.request
    unbudgeted = request.steps is None and request.minutes is None
    return CPU_MINUTES if unbudgeted and pipeline.device.type == "cpu" else request.minutes


def _budget(pipeline: Pipeline, plan: Plan, started: float) -> dict[str, int]:
    defaults = {stage.title: pipeline.workflow(stage)["steps"] for stage in pipeline.stages}
    fixed = {title: steps for title, steps in defaults.items() if "steps" in pipeline.overrides[title]}
    minutes, total = _minutes(pipeline), pipeline.request.steps
    if minutes is None or len(fixed) == len(defaults):
        steps = defaults if total is None else share_steps(total, defaults, fixed)
    else:
        step_seconds = _time_steps(pipeline, plan)
        spent = time.monotonic() - started
        if spent >= 60 * minutes:
            raise UserError(f"--minutes {minutes:g} was used up by preparing the data. Give more, or use --steps.")
        steps = steps_in(STEP_SHARE * (60 * minutes - spent), defaults, fixed, step_seconds)
    _rehearse(pipeline, plan, steps)
    return steps


def _rehearse(pipeline: Pipeline, plan: Plan, steps: dict[str, int]) -> None:
    """Build every stage's trainer, so that a mistake in a late stage's settings does not wait for the early ones."""
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=pipeline.folder.path) as scratch:
        for stage, values in pipeline.chained(plan, Path(scratch)):
            workflow = pipeline.workflow(stage, {"steps": steps[stage.title], HANDLERS: []}, **values)
            workflow["train#trainer"]
            workflow["bundle_writer"].write()


def _time_steps(pipeline: Pipeline, plan: Plan) -> dict[str, float]:
    """Seconds a step, from a short trial of each stage that is thrown away. It also fills the cache."""
    logger.info("Preparing the scans and timing a few steps.")
    seconds = {}
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=pipeline.folder.path) as scratch:
        for stage, values in pipeline.chained(plan, Path(scratch)):
            workflow = pipeline.workflow(stage, {"steps": TRIAL_STEPS, HANDLERS: ["@bundle_writer"]}, **values)
            workflow.run()
            seconds[stage.title] = fmean(workflow["train#trainer"].step_seconds[TRIAL_STEPS // 4 :])
    return seconds


def _run_stages(pipeline: Pipeline, plan: Plan, steps: dict[str, int]) -> list[Path]:
    """Run the stages that have not yet written their weights, and return all stages' bundles."""
    chain = pipeline.chained(plan, pipeline.folder.stages)
    for stage, values in chain:
        if not (values["bundle_root"] / WEIGHTS).is_file():
            pipeline.workflow(stage, {"steps": steps[stage.title]}, **values).run()
    return [values["bundle_root"] for _, values in chain]


def _publish(bundle: Path, destination: Path) -> None:
    """`RUN/bundle` appears whole or not at all, and never holds an unfinished model."""
    if not destination.exists():
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as scratch:
            shutil.copytree(bundle, Path(scratch) / "bundle").rename(destination)
