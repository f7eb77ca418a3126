"""From a request to a checked `Run`: its data, method, stages and plans. Nothing is written."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from scanbridge.common.errors import UserError
from scanbridge.common.extras import require_extra
from scanbridge.common.files import digest, read_json
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.data.checking.check import check_study
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.data.study import Study
from scanbridge.devices import choose_device
from scanbridge.io.formats import content_digest
from scanbridge.planning.plan import Plan
from scanbridge.runs.description import Job, Run
from scanbridge.runs.folder import RunFolder
from scanbridge.runs.methods import Method, Stage, final_starts, method_of
from scanbridge.runs.overrides import overrides_by_stage
from scanbridge.runs.request import Request
from scanbridge.runs.workflow import Workflow
from scanbridge.sampling.corrections import model_domain
from scanbridge.sharing.models import find_bundle

logger = logging.getLogger(__name__)


def resolve(request: Request) -> Run:
    """Raises for a mistake in the options, the data or the plan."""
    folder, device = RunFolder(request.out), choose_device(request.device)
    folder.require_usable()
    request = replace(request, overrides=folder.in_todays_ids(request.overrides))
    preset = request.preset or ("gpu" if device.type == "cuda" else "cpu")
    method = method_of(request.command, request.method)
    start = find_bundle(request.start, translator=not method.needs_labels) if request.start else None
    method, study, splits = _data(request, method, Plan.of_bundle(start) if start else None, folder)
    request = replace(request, method=method.name)

    stages = method.stages_for(preset, len(study.targets))
    jobs = _jobs(request, method, stages, study, device, start)
    starts = [job for job in jobs if job.stage in final_starts(stages)]
    baseline = find_bundle(request.baseline) if request.baseline else start if method.corrects else None
    minutes = _minutes(request, method, device, folder)
    settings = _settings(request, preset, minutes, study, splits, start)
    configs = {stage.title: Workflow(stage.bundle, stage.configs).digests() for stage in stages}
    if folder.has_progress:
        folder.require_same(settings, configs)
        plans = {stage.title: folder.plan_of(stage.title) for stage in stages if stage.plans}
    else:
        plans = {job.title: _plan(request, method, job, stages) for job in jobs if job.stage.plans}
    run = Run(
        *(request, method, folder, device, preset, minutes, study, splits, start, baseline),
        *(jobs, plans, starts[0], settings, configs),
    )
    _require_fitting_plans(run)
    return run


def _data(
    request: Request, method: Method, start: Plan | None, folder: RunFolder
) -> tuple[Method, Study, StoredSplits]:
    """The checked data, and the method that it calls for."""
    stored = StoredSplits.of_run(folder.path) if folder.has_progress else None
    study = Study(
        *(request.sources, request.targets, request.labels, request.test_cases, method.needs_labels),
        earlier_use=stored.use_of if stored else None,
        fold=request.fold,
        rename=request.rename,
        most_files=max(1, len(start.stored_channels)) if start else 1,
    )
    if start and method.without_source and not study.given_sources:
        method = method_of(request.command, method.without_source)
        study = _named_as_stored(study, folder) if stored else study
        for name in sorted({target.name for target in study.targets} & set(start.domain_names)):
            logger.info("The model's domain %s is updated. To keep it too, name the target as NAME=PATH.", name)
    elif method.adds_targets:
        raise UserError(f"--method {request.method} needs --from MODEL, and no --source but corrected cases.")
    else:
        study.require_sources()
    if study.corrections and not method.learns_corrections:
        raise UserError(f"--method {request.method} cannot learn from a target's labels. Use the default method.")
    voxel_digests = _check(study, stored, same_structures=start is None)
    if start and method.on_target_labels:
        names = _model_domains(request, study, start)
        if {*names, *(domain.name for domain in study.targets)} & {target.name for target in start.targets}:
            method = method_of(request.command, method.on_target_labels)
        # Corrected cases are few, and fine-tuning has no use for a validation score.
        study = study.with_source_names(names, validates=not method.corrects)
    return method, study, StoredSplits.of_study(study, voxel_digests)


def _named_as_stored(study: Study, folder: RunFolder) -> Study:
    """Release 0.3.0 added a number to a target's name if the model had that name. Its runs resume with theirs."""
    stored = [name for file in folder.stages.glob(f"*/{PLAN}") for name in Plan.load(file).domain_names]
    names = dict(zip((target.name for target in study.targets[::-1]), stored[::-1], strict=False))
    kept = {own: name for own, name in names.items() if name.rpartition("-")[0] == own}
    return study.with_target_names([kept.get(target.name, target.name) for target in study.targets])


def _check(study: Study, stored: StoredSplits | None, same_structures: bool) -> dict[Path, str]:
    """Check the data, unless the run has met all its scans before. Returns the hashes of those that were read."""
    domains = study.given_sources + study.targets
    if stored and all(stored.use_of(domain, case) for domain in domains for case in domain.cases):
        return {}
    findings = check_study(study, same_structures=same_structures)
    findings.report()
    return {case.image: seen.voxels for case, seen in findings.seen.items()}


def _model_domains(request: Request, study: Study, plan: Plan) -> list[str]:
    """What the model calls the labelled folders."""
    names = [model_domain(list(request.sources), domain, plan) for domain in study.sources]
    for name, domain in zip(names, study.sources, strict=True):
        logger.info("%s is taken for the model's domain %s.", domain.folder, name)
        if names.count(name) > 1:
            raise UserError(
                f"Several --source folders are the model's domain {name!r}. Put their cases in one, or give each as "
                f"NAME=PATH, with one of {', '.join(plan.domain_names)}."
            )
    return names


def _jobs(
    request: Request, method: Method, stages: Sequence[Stage], study: Study, device: torch.device, start: Path | None
) -> tuple[Job, ...]:
    overrides, jobs = overrides_by_stage(request.overrides, stages), []
    for stage in stages:
        values: dict[str, Any] = {"study": study, "device": device, "seed": request.seed, "trust": request.is_trusted}
        values |= {"cache_dir": (request.shared or RunFolder(request.out).path) / "cache", "stage": stage.title}
        values |= {"same_settings": True}  # the run's record vouches for them
        values |= {"target": stage.target, "channels": request.channels}
        if stage.target and method.adds_targets:  # the model may have targets before it
            values["target"] = study.targets[stage.target - 1].name
        if stage in final_starts(stages):
            values |= {"network_name": request.network, "plan_overrides": request.plan, "encoder": request.encoder}
            values |= {"initial_bundle": start}
        jobs.append(Job(stage, overrides[stage.title], {name: v for name, v in values.items() if v is not None}))
    return tuple(jobs)


def _minutes(request: Request, method: Method, device: torch.device, folder: RunFolder) -> float | None:
    unbudgeted = request.steps is None and request.minutes is None
    if unbudgeted and folder.is_of_another_release:  # whose default may have been another
        return folder.record()["settings"]["--minutes"]  # type: ignore[no-any-return]
    # A few cases are learned in a few hundred steps, and more would only memorise them.
    return method.minutes if unbudgeted and device.type == "cpu" and not method.corrects else request.minutes


def _settings(
    request: Request, preset: str, minutes: float | None, study: Study, splits: StoredSplits, start: Path | None
) -> dict[str, Any]:
    """In the form in which JSON stores them."""
    encoder = Path(request.encoder or "")
    tables = [[(s.name, s.values) for s in domain.structures] for domain in study.sources]
    translations = [content_digest(*case.images) for d in study.sources for case in d.cases if case.original]
    settings = {
        "command": request.command,
        "--method": request.method,
        "--preset": preset,
        "--steps": request.steps,
        "--minutes": minutes,
        "--network": request.network,
        "--encoder": content_digest(encoder) if encoder.is_file() else request.encoder,
        "--labels": request.labels,
        "--channels": request.channels,
        # Runs of earlier releases have neither entry, which reads as None.
        "the channels": [list(d.cases[0].channels) for d in study.domains if d.cases[0].channels] or None,
        "--test-cases": request.test_cases,
        "--fold": request.fold,
        "--rename": request.rename,
        "--plan": read_json(Path(request.plan)) if request.plan else None,
        "--from": content_digest(start / WEIGHTS) if start else None,
        "--seed": request.seed,
        "--set": dict(request.overrides),
        "data": digest([tables, translations, splits.learned_from()]),
    }
    return json.loads(json.dumps(settings))  # type: ignore[no-any-return]


def _plan(request: Request, method: Method, job: Job, stages: Sequence[Stage]) -> Plan:
    """From the data, or that of the model to start from."""
    planner = job.workflow()["planner"]
    if "initial_bundle" not in job.values:
        return planner.make()  # type: ignore[no-any-return]
    plan = Plan.of_bundle(job.values["initial_bundle"])
    if request.plan or request.labels or request.network or request.channels is not None:
        raise UserError(
            "--from keeps its model's plan, so it does not go with --plan, --labels, --channels or --network."
        )
    if method.adds_targets:
        return planner.with_new_targets(plan)  # type: ignore[no-any-return]
    if plan.locator_route is not None or method.from_scratch:
        raise UserError("--from does not go with a cascade, whose two networks are trained from scratch.")
    if method.corrects:
        planner.on_fixed_grid(plan)  # only to check: the plan describes the source
        return plan
    if plan.extra_routes and not plan.is_translator and not any(stage.target for stage in stages):
        raise UserError(
            f"{request.start}: is adapted, and training it further would undo that. "
            f"To fine-tune a target on its labels, give them as {plan.answering()[0].name}=PATH. "
            "Or use adapt --from, which adapts it again."
        )
    return planner.continuing(plan)  # type: ignore[no-any-return]


def _require_fitting_plans(run: Run) -> None:
    request, network, channels = run.request, run.plan.network.name, run.plan.channels
    if len(channels) > 1 and any(plan.is_translator for plan in run.plans.values()):
        raise UserError(
            f"--method {request.method} uses a translator, which takes one channel, and the scans have "
            f"{', '.join(channels)}. Pick one with --channels, or for colour pictures give --channels grey."
        )
    for stage in (job.stage for job in run.jobs):
        if stage.networks and network not in stage.networks and "." not in network:
            raise UserError(f"--method {request.method} needs the network {stage.networks[0]}, not {network}.")
    if run.baseline and Plan.of_bundle(run.baseline).structures != run.plan.structures:
        raise UserError(f"{request.baseline}: segments other structures than this run. Choose another --baseline.")
    if request.scored and run.plan.is_translator:
        require_extra("perceptual", "A translator's report")  # now, and not after hours of training
