"""A training command from start to end: check, plan, budget, stages, bundle, and only then scores."""

from __future__ import annotations

import json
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
from scanbridge.common.extras import require_extra
from scanbridge.common.files import atomic_files, atomic_folder, digest, read_json
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.data.patients import describe_patients
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.io.formats import content_digest
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.runs.budget import share_steps, steps_in
from scanbridge.runs.pipeline import Link, Pipeline
from scanbridge.runs.report import about_run, write_report
from scanbridge.runs.request import Request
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
    pipeline = Pipeline(request)
    folder = pipeline.folder
    splits = StoredSplits.of_study(pipeline.study, pipeline.voxel_digests)
    settings, configs = _settings(pipeline, splits), pipeline.config_digests()
    with folder.locked():
        record, resuming = folder.record(), folder.has_progress
        if record and resuming:
            folder.require_same(record, settings, configs)
        plan_files = {stage.title: folder.stages / stage.title / PLAN for stage in pipeline.stages if stage.plans}
        if resuming and not all(file.is_file() for file in plan_files.values()):
            raise UserError(f"{folder.path}: its stages were deleted, so it cannot be repeated. Choose a new --out.")
        plans = {title: Plan.load(file) for title, file in plan_files.items()} if resuming else pipeline.make_plans()
        if request.scored and plans[pipeline.main.title].is_translator:
            require_extra("perceptual", "A translator's report")  # now, and not after hours of training
        for plan in plans.values():
            logger.info("\n".join(f"{heading:<11}{text}" for heading, text in describe(plan)) + "\n")

        for domain in pipeline.study.domains:
            logger.info("%-11s%s: %s", "Patients", domain.name, describe_patients(domain))

        if record and resuming:
            steps = record["steps"]
        else:
            folder.save_record(settings, configs, None)
            for title, file in plan_files.items():
                plans[title].save(file)
            splits.including(StoredSplits.beside(pipeline.start) if pipeline.start else None).save(folder.path)
            steps = _budget(pipeline, plans, started)
            folder.save_record(settings, configs, steps)
        logger.info("%-11s%s", "Steps", ", ".join(f"{stage} {count}" for stage, count in steps.items()))

        chain = pipeline.chained(plans, folder.stages)
        first = chain[0].stage
        ids = pipeline.overrides[first.title] | {"steps": steps[first.title]}
        recipe = [first.bundle, first.configs, sorted(ids.items()), configs[first.title]]
        inputs = [
            plans[first.title].model_dump(mode="json"),
            *map(settings.get, ("data", "--rename", "--seed", "--from", "--encoder")),
        ]
        with _shared(request.shared and request.shared / digest([recipe, inputs]), chain[0]):
            _run_stage(pipeline, chain[0], steps)
        for link in chain[1:]:
            _run_stage(pipeline, link, steps)
        _publish(chain[-1].product, folder.bundle)
        logger.info("Wrote %s", folder.bundle)
        if not request.scored:
            return {}
        if plans[pipeline.main.title].is_translator:
            return score_translator(pipeline, about_run(pipeline, steps))
        metrics = score_run(pipeline, pipeline.baseline or _unadapted(pipeline, chain))
        write_report(pipeline, metrics, about_run(pipeline, steps))
        return metrics


def _settings(pipeline: Pipeline, splits: StoredSplits) -> dict[str, Any]:
    """All that decides the result, in the form in which JSON stores it."""
    request, encoder = pipeline.request, Path(pipeline.request.encoder or "")
    tables = [[(s.name, s.values) for s in domain.structures] for domain in pipeline.study.sources]
    settings = {
        "command": request.command,
        "--method": request.method,
        "--preset": pipeline.preset,
        "--steps": request.steps,
        "--minutes": _minutes(pipeline),
        "--network": request.network,
        "--encoder": content_digest(encoder) if encoder.is_file() else request.encoder,
        "--labels": request.labels,
        "--channels": request.channels,
        # Runs of earlier releases have neither entry, which reads as None.
        "the channels": [list(d.cases[0].channels) for d in pipeline.study.domains if d.cases[0].channels] or None,
        "--test-cases": request.test_cases,
        "--fold": request.fold,
        "--rename": request.rename,
        "--plan": read_json(Path(request.plan)) if request.plan else None,
        "--from": content_digest(pipeline.start / WEIGHTS) if pipeline.start else None,
        "--seed": request.seed,
        "--set": dict(request.overrides),
        "data": digest(
            [
                tables,
                [content_digest(*c.images) for d in pipeline.study.sources for c in d.cases if c.original],
                splits.learned_from(),
            ]
        ),
    }
    return json.loads(json.dumps(settings))  # type: ignore[no-any-return]


def _unadapted(pipeline: Pipeline, chain: list[Link]) -> Path | None:
    """The model from before any stage had looked at a target, if one did."""
    if pipeline.method.adds_targets:
        return pipeline.start
    unadapted = next(link.product for link in chain if link.stage is pipeline.main)
    return None if chain[-1].stage is pipeline.main else unadapted


def _minutes(pipeline: Pipeline) -> float | None:
    request = pipeline.request
    unbudgeted = request.steps is None and request.minutes is None
    # A few cases are learned in a few hundred steps, and more would only memorise them.
    is_timed = unbudgeted and pipeline.device.type == "cpu" and not pipeline.fine_tunes
    return pipeline.method.minutes if is_timed else request.minutes


def _budget(pipeline: Pipeline, plans: dict[str, Plan], started: float) -> dict[str, int]:
    defaults = {stage.title: pipeline.workflow(stage)["steps"] for stage in pipeline.stages if stage.trains}
    given = {title for title in defaults if "steps" in pipeline.overrides[title]}
    untrained = {stage.title for stage in pipeline.stages if not stage.budgeted} - given
    fixed = {title: steps for title, steps in defaults.items() if title in given | untrained}
    minutes, total = _minutes(pipeline), pipeline.request.steps
    if untrained and fixed == defaults:
        steps = defaults
    elif minutes is None or fixed == defaults:
        steps = defaults if total is None else share_steps(total, defaults, fixed)
    else:
        logger.info("Preparing the scans and timing a few steps.")
        timing = time_stages(pipeline, plans)
        left = 60 * minutes - (time.monotonic() - started) - timing.other_stages
        least = FEWEST_STEPS * max(timing.step.values())
        if left < least:
            raise UserError(
                f"--minutes {minutes:g} leaves too little time to learn anything: this data needs at least "
                f"{math.ceil(minutes + (least - left) / 60)}. Give more, or --steps."
            )
        steps = steps_in(STEP_SHARE * left, defaults, fixed, timing.step)
        between = sum(timing.between_steps[title](count) for title, count in steps.items())
        steps = steps_in((STEP_SHARE * left) ** 2 / (STEP_SHARE * left + between), defaults, fixed, timing.step)
    rehearse(pipeline, plans, steps)
    return steps


@contextmanager
def _shared(store: Path | None, link: Link) -> Iterator[None]:
    """Take a stage's result from `store` if another run has left it there, or else leave it there."""
    if store is None:
        yield
        return
    own = link.product.parent
    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{store}.lock"):
        if store.exists() and not (link.product / WEIGHTS).is_file():
            with atomic_files(own, link.product.name / WEIGHTS) as scratch:
                shutil.copytree(store, scratch, dirs_exist_ok=True)
        yield
        _publish(own, store)


def _run_stage(pipeline: Pipeline, link: Link, steps: dict[str, int]) -> None:
    """Run a stage, unless its product is there: a bundle with its weights, or a folder, which appears whole."""
    stage, values, product = link
    if stage.trains and not (product / WEIGHTS).is_file():
        pipeline.workflow(stage, {"steps": steps[stage.title]}, **values).run()
    elif not stage.trains and not product.exists():
        with atomic_folder(product) as scratch:
            pipeline.workflow(stage, output_dir=scratch, **values).run()


def _publish(bundle: Path, destination: Path) -> None:
    """`RUN/bundle` appears whole or not at all, and never holds an unfinished model."""
    if not destination.exists():
        with atomic_folder(destination) as scratch:
            shutil.copytree(bundle, scratch, dirs_exist_ok=True)
