"""Throwaway runs of a pipeline's stages, before the real one."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from statistics import fmean

from scanbridge.planning.plan import Plan
from scanbridge.runs.pipeline import Pipeline

HANDLERS = "train#trainer#train_handlers"
TRIAL_STEPS = 24  # enough for the paper's 20:1 schedule to reach a joint step


def rehearse(pipeline: Pipeline, plans: dict[str, Plan], steps: dict[str, int]) -> None:
    """Build every stage's trainer, so that a mistake in a late stage's settings does not wait for the early ones."""
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=pipeline.folder.path) as scratch:
        for stage, values, product in pipeline.chained(plans, Path(scratch)):
            if stage.trains:
                workflow = pipeline.workflow(stage, {"steps": steps[stage.title], HANDLERS: []}, **values)
                workflow["train#trainer"]
                workflow["bundle_writer"].write()
            else:
                product.mkdir(parents=True)


def time_stages(pipeline: Pipeline, plans: dict[str, Plan]) -> tuple[dict[str, float], float]:
    """The seconds that a step of each training stage takes, and those that the other stages will take in all."""
    step_seconds, other_seconds = {}, 0.0
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=pipeline.folder.path) as scratch:
        for stage, values, product in pipeline.chained(plans, Path(scratch)):
            if stage.trains:
                workflow = pipeline.workflow(stage, {"steps": TRIAL_STEPS, HANDLERS: ["@bundle_writer"]}, **values)
                workflow.run()
                step_seconds[stage.title] = fmean(workflow["train#trainer"].step_seconds[TRIAL_STEPS // 4 :])
            else:
                items = pipeline.workflow(stage, **values)["items"]
                workflow = pipeline.workflow(stage, items=items[:1], output_dir=product, **values)
                workflow["evaluator"]
                started = time.monotonic()
                workflow.run()
                other_seconds += len(items) * (time.monotonic() - started)
    return step_seconds, other_seconds
