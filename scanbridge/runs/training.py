"""Carrying a run out: its budget, its stages, its bundle, and only then its scores."""

from __future__ import annotations

import logging
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from scanbridge.common.errors import FOR_TRAINING, UserError, fitting_in_memory
from scanbridge.common.files import atomic_files, atomic_folder, digest
from scanbridge.common.stored import WEIGHTS
from scanbridge.data.patients import describe_patients
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.planning.describe import describe
from scanbridge.runs.budget import share_steps, steps_in
from scanbridge.runs.description import Job, Run
from scanbridge.runs.report import about_run, write_report
from scanbridge.runs.request import Request
from scanbridge.runs.resolving import resolve
from scanbridge.runs.scoring import score_run, score_translator
from scanbridge.runs.trials import rehearse, time_stages

# The share of the time left that goes into steps. Validation and the report take more than the rest, but a
# trial overrates the steps, which it runs cold, and the scoring, since its masks are speckled.
STEP_SHARE = 0.97
FEWEST_STEPS = 100  # that a budget in minutes must buy

logger = logging.getLogger(__name__)


@fitting_in_memory("Training", FOR_TRAINING, FOR_TRAINING)
def run_training(request: Request, started: float | None = None) -> dict[str, Any]:
    """Run or resume a request, and return its `metrics.json`.

    Args:
        started: `time.monotonic()` at the command's start, from which `minutes` count.
    """
    started = started or time.monotonic()
    run = resolve(request)
    with run.folder.locked():
        return _execute(run, started)


def _execute(run: Run, started: float) -> dict[str, Any]:
    for plan in run.plans.values():
        logger.info("\n".join(f"{heading:<11}{text}" for heading, text in describe(plan)) + "\n")
    for domain in run.study.domains:
        logger.info("%-11s%s: %s", "Patients", domain.name, describe_patients(domain))
    # Asked again now that the folder is held, since another command may have used it meanwhile.
    steps = run.folder.require_same(run.settings, run.configs) if run.folder.has_progress else _begin(run, started)
    logger.info("%-11s%s", "Steps", ", ".join(f"{stage} {count}" for stage, count in steps.items()))

    with _shared(run, run.jobs[0], steps):
        _run_stage(run, run.jobs[0], steps)
    for job in run.jobs[1:]:
        _run_stage(run, job, steps)
    _publish(run.product(run.jobs[-1]), run.folder.bundle)
    logger.info("Wrote %s", run.folder.bundle)
    if not run.request.scored:
        return {}
    if run.plan.is_translator:
        return score_translator(run, about_run(run, steps))
    metrics = score_run(run)
    write_report(run, metrics, about_run(run, steps))
    return metrics


def _begin(run: Run, started: float) -> dict[str, int]:
    """Store what has been decided, and return each stage's steps."""
    run.folder.save_record(run.settings, run.configs, None)
    for title, plan in run.plans.items():
        plan.save(run.folder.plan_file(title))
    run.splits.including(StoredSplits.beside(run.start) if run.start else None).save(run.folder.path)
    steps = _budget(run, started)
    rehearse(run, steps)
    run.folder.save_record(run.settings, run.configs, steps)
    return steps


def _budget(run: Run, started: float) -> dict[str, int]:
    jobs = [job for job in run.jobs if job.stage.trains]
    defaults = {job.title: job.workflow()["steps"] for job in jobs}
    given = {job.title for job in jobs if "steps" in job.ids}
    untrained = {job.title for job in jobs if not job.stage.budgeted} - given
    fixed = {title: steps for title, steps in defaults.items() if title in given | untrained}
    minutes, total = run.minutes, run.request.steps
    if untrained and fixed == defaults:
        return defaults
    if minutes is None or fixed == defaults:
        return defaults if total is None else share_steps(total, defaults, fixed)
    logger.info("Preparing the scans and timing a few steps.")
    timing = time_stages(run)
    left = 60 * minutes - (time.monotonic() - started) - timing.other_stages
    least = FEWEST_STEPS * max(timing.step.values())
    if left < least:
        raise UserError(
            f"--minutes {minutes:g} leaves too little time to learn anything: this data needs at least "
            f"{math.ceil(minutes + (least - left) / 60)}. Give more, or --steps."
        )
    steps = steps_in(STEP_SHARE * left, defaults, fixed, timing.step)
    between = sum(timing.between_steps[title](count) for title, count in steps.items())
    return steps_in((STEP_SHARE * left) ** 2 / (STEP_SHARE * left + between), defaults, fixed, timing.step)


@contextmanager
def _shared(run: Run, job: Job, steps: dict[str, int]) -> Iterator[None]:
    """Take a stage's result from the shared folder if another run has left it there, or else leave it there."""
    if run.request.shared is None:
        yield
        return
    ids = {**job.ids, "steps": steps[job.title]}
    recipe = [job.stage.bundle, job.stage.configs, sorted(ids.items()), run.configs[job.title]]
    inputs = [run.settings[name] for name in ("data", "--rename", "--seed", "--from", "--encoder")]
    store = run.request.shared / digest([recipe, [run.plans[job.title].model_dump(mode="json"), *inputs]])
    product = run.product(job)
    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{store}.lock"):
        if store.exists() and not (product / WEIGHTS).is_file():
            with atomic_files(product.parent, product.name / WEIGHTS) as scratch:
                shutil.copytree(store, scratch, dirs_exist_ok=True)
        yield
        _publish(product.parent, store)


def _run_stage(run: Run, job: Job, steps: dict[str, int]) -> None:
    """Run a stage, unless its product is there: a bundle with its weights, or a folder, which appears whole."""
    product = run.product(job)
    if job.stage.trains and not (product / WEIGHTS).is_file():
        run.workflow(job, {"steps": steps[job.title]}).run()
    elif not job.stage.trains and not product.exists():
        with atomic_folder(product) as scratch:
            run.workflow(job, output_dir=scratch).run()


def _publish(bundle: Path, destination: Path) -> None:
    """`RUN/bundle` appears whole or not at all, and never holds an unfinished model."""
    if not destination.exists():
        with atomic_folder(destination) as scratch:
            shutil.copytree(bundle, scratch, dirs_exist_ok=True)
