"""Throwaway runs of a run's stages, before the real one."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from scanbridge.common.errors import UserError, user_error_behind
from scanbridge.common.files import scratch_folder
from scanbridge.runs.description import Run
from scanbridge.runs.methods import Stage
from scanbridge.runs.scoring import scoring_seconds

HANDLERS = "train_handlers"


@dataclass
class Timing:
    """In seconds: by stage, one step and all that so many steps leave to do between them; and all other work."""

    step: dict[str, float] = field(default_factory=dict)
    between_steps: dict[str, Callable[[int], float]] = field(default_factory=dict)
    other_stages: float = 0.0


@contextmanager
def _blaming_settings(run: Run, stage: Stage) -> Iterator[None]:
    """A stage that cannot take a step with the user's own settings is their mistake. With ours it is our bug."""
    request = run.request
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


@_unannounced()
def rehearse(run: Run, steps: dict[str, int]) -> None:
    """Take one step of every stage, so that a mistake in a late stage's settings does not wait for the early ones."""
    with scratch_folder(run.folder.path) as scratch:
        for job in run.jobs:
            if job.stage.trains:
                workflow = run.workflow(job, {"steps": steps[job.title], HANDLERS: []}, scratch)
                with _blaming_settings(run, job.stage):
                    workflow["train#trainer"].rehearse()
                workflow["bundle_writer"].write()
            elif job.stage.chooses:
                shutil.copytree(run.workflow(job, None, scratch)["candidates"][0], run.product(job, scratch))
            else:
                run.product(job, scratch).mkdir(parents=True)


@_unannounced()
def time_stages(run: Run) -> Timing:
    timing = Timing()
    with scratch_folder(run.folder.path) as scratch:
        for job in run.jobs:
            product = run.product(job, scratch)
            if job.stage.trains:
                workflow = run.workflow(job, {**job.workflow()["trial"], HANDLERS: ["@bundle_writer"]}, scratch)
                with _blaming_settings(run, job.stage):
                    workflow.run()
                seconds = workflow["train#trainer"].step_seconds
                timing.between_steps[job.title] = workflow["train#trainer"].other_seconds
                timing.step[job.title] = fmean(seconds[len(seconds) // 4 :])  # the first steps are slower
            else:  # it works through scans, of which one is timed
                items = run.workflow(job, None, scratch)["items"]
                workflow = run.workflow(job, None, scratch, items=items[:1], output_dir=product)
                workflow["evaluator"]
                started = time.monotonic()
                workflow.run()
                timing.other_stages += len(items) * (time.monotonic() - started)
        if run.request.scored and run.method.needs_labels:
            timing.other_stages += scoring_seconds(run, product, scratch / "masks")
    return timing
