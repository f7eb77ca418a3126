"""Throwaway runs of a pipeline's stages, before the real one."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from scanbridge.common.errors import UserError, user_error_behind
from scanbridge.common.files import PARTIAL
from scanbridge.planning.plan import Plan
from scanbridge.runs.methods import Stage
from scanbridge.runs.pipeline import Pipeline
from scanbridge.runs.scoring import scoring_seconds

HANDLERS = "train_handlers"


@dataclass
class Timing:
    """In seconds: by stage, one step and all that so many steps leave to do between them; and all other work."""

    step: dict[str, float] = field(default_factory=dict)
    between_steps: dict[str, Callable[[int], float]] = field(default_factory=dict)
    other_stages: float = 0.0


@contextmanager
def _blaming_settings(pipeline: Pipeline, stage: Stage) -> Iterator[None]:
    """A stage that cannot take a step with the user's own settings is their mistake. With ours it is our bug."""
    request = pipeline.request
    try:
        yield
    except (RuntimeError, ValueError, TypeError) as error:
        if user_error_behind(error) or not (request.overrides or request.plan or request.start or request.network):
            raise
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = (str(cause).splitlines() or [type(cause).__name__])[0]
        raise UserError(
            f"The stage {stage.title} fails with these settings ({reason}). Check --set and --plan."
        ) from error


@contextmanager
def _unannounced() -> Iterator[None]:
    """What a throwaway trainer finds and decides would only mislead."""
    trainers = logging.getLogger("scanbridge.training")
    level = trainers.level
    trainers.setLevel(logging.WARNING)
    try:
        yield
    finally:
        trainers.setLevel(level)


def rehearse(pipeline: Pipeline, plans: dict[str, Plan], steps: dict[str, int]) -> None:
    """Take one step of every stage, so that a mistake in a late stage's settings does not wait for the early ones."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=pipeline.folder.path) as scratch:
        for stage, values, product in pipeline.chained(plans, Path(scratch)):
            if stage.trains:
                workflow = pipeline.workflow(stage, {"steps": steps[stage.title], HANDLERS: []}, **values)
                with _blaming_settings(pipeline, stage):
                    workflow["train#trainer"].rehearse()
                workflow["bundle_writer"].write()
            else:
                product.mkdir(parents=True)


@_unannounced()
def time_stages(pipeline: Pipeline, plans: dict[str, Plan]) -> Timing:
    timing = Timing()
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=pipeline.folder.path) as scratch:
        for stage, values, product in pipeline.chained(plans, Path(scratch)):
            if stage.trains:
                workflow = pipeline.workflow(
                    stage, {**pipeline.workflow(stage)["trial"], HANDLERS: ["@bundle_writer"]}, **values
                )
                with _blaming_settings(pipeline, stage):
                    workflow.run()
                seconds = workflow["train#trainer"].step_seconds
                timing.between_steps[stage.title] = workflow["train#trainer"].other_seconds
                timing.step[stage.title] = fmean(seconds[len(seconds) // 4 :])  # the first steps are slower
            else:
                items = pipeline.workflow(stage, **values)["items"]
                workflow = pipeline.workflow(stage, items=items[:1], output_dir=product, **values)
                workflow["evaluator"]
                started = time.monotonic()
                workflow.run()
                timing.other_stages += len(items) * (time.monotonic() - started)
        if pipeline.request.scored and pipeline.method.needs_labels:
            timing.other_stages += scoring_seconds(pipeline, product, Path(scratch) / "masks")
    return timing
