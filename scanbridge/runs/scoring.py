"""Scoring a finished run. This is the first and only time that a training command opens target labels."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from scanbridge.data.dataset import Case, Domain
from scanbridge.data.items import image_item
from scanbridge.data.mask_folder import read_review
from scanbridge.data.scoring import scoring_items
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.errors import UserError
from scanbridge.files import read_json, write_json
from scanbridge.planning.plan import Plan
from scanbridge.runs.pipeline import Pipeline
from scanbridge.runs.workflow import Workflow

FORMAT_VERSION = 1
PICTURED_CASES = 4  # of each domain
SCORED_IMAGES = 32  # of each domain, in a translator's own report


def cases_to_score(domain: Domain, is_source: bool) -> tuple[str, list[Case]]:
    """A domain's labelled test cases. Failing those, a target's labelled training cases, or a few scans to look at."""
    for part in ("test",) if is_source else ("test", "train"):
        if labelled := [case for case in domain.part(part) if case.label]:  # type: ignore[arg-type]
            return part, labelled
    if domain.part("test"):
        return "test", domain.part("test")[:PICTURED_CASES]
    return "train", [replace(case, label=None) for case in domain.part("train")[:PICTURED_CASES]]


def mask_folder(pipeline: Pipeline, domain: Domain, model: str) -> Path:
    """By the domain's number, since its name may be any text."""
    return pipeline.folder.scores / f"domain-{pipeline.study.domains.index(domain) + 1}" / model


def score_run(pipeline: Pipeline, before: Path | None) -> dict[str, Any]:
    """Segment each domain with the run's bundle, and each target also with the bundle from `before` adaptation."""
    folder, study = pipeline.folder, pipeline.study
    plan, domains = Plan.of_bundle(folder.bundle), {}
    for domain in study.domains:
        role = plan.domain(domain.name).role  # labelled data may be a target's corrections
        part, cases = cases_to_score(domain, domain in study.sources)
        bundles = (
            {"before": before, "after": folder.bundle} if before and role == "target" else {"after": folder.bundle}
        )
        try:
            scores = {model: _score(pipeline, domain, cases, model, bundle) for model, bundle in bundles.items()}
            review = {"review": _segment_all(pipeline, domain, plan)} if domain in study.targets else {}
        except UserError as error:
            raise UserError(f"{error}\nThe bundle is complete. Repeat the command to score it and report.") from error
        domains[domain.name] = {"role": role, "split": part} | scores | review
    record = folder.record() or {}
    metrics = {"format_version": FORMAT_VERSION, "method": pipeline.request.method, "steps": record["steps"]}
    write_json(folder.path / "metrics.json", metrics | {"domains": domains})
    return metrics | {"domains": domains}


def score_translator(pipeline: Pipeline, about: dict[str, Any]) -> dict[str, Any]:
    """A translator's own evaluate config scores the images that were set aside, and writes the report."""
    folder, study = pipeline.folder, pipeline.study
    values = {"bundle_root": folder.bundle, "output_dir": folder.path, "device": pipeline.device, "about": about}
    configs = ["inference", "evaluate"]
    scoring = Workflow(pipeline.main.bundle, configs)  # it shares some ids with training, such as where weights lie
    ids = {name: value for name, value in pipeline.overrides[pipeline.main.title].items() if name in scoring.knobs()}
    workflow = Workflow(
        pipeline.main.bundle,
        configs,
        ids | {"split": "validation", "most_images": SCORED_IMAGES},
        domains=study.domains,
        trust=pipeline.trust,
        **values,
    )
    try:
        workflow.run()
    except UserError as error:
        raise UserError(f"{error}\nThe bundle is complete. Score it with scanbridge evaluate.") from error
    return read_json(folder.path / "metrics.json")


def _segment_all(pipeline: Pipeline, target: Domain, plan: Plan) -> list[dict[str, Any]]:
    """What `segment` would write for all of a target's scans. Returns them least confident first."""
    folder = pipeline.folder
    out = folder.masks / f"target-{pipeline.study.targets.index(target) + 1}"
    items = [image_item(case, target.name) for case in target.cases]
    values = {"items": items, "bundle_root": folder.bundle, "output_dir": out, "device": pipeline.device}
    Workflow(plan.bundle, ["inference"], {"announce": False}, trust=pipeline.trust, **values).run()
    return [{key: value for key, value in case.items() if key != "scan"} for case in read_review(out)]


def _score(pipeline: Pipeline, domain: Domain, cases: list[Case], model: str, bundle: Path) -> dict[str, Any] | None:
    plan, out = Plan.of_bundle(bundle), mask_folder(pipeline, domain, model)
    known = domain.name if domain.name in plan.domain_choices[1:] else plan.domains[0].name  # a baseline may not
    # What a source never draws was left out of its loss, so it is left out of its scores.
    expected = None if domain in pipeline.study.sources and not pipeline.fine_tunes else plan.expected_structures
    items = scoring_items(domain, cases, plan.structures, expected, known, StoredSplits.beside(bundle))
    values = {"items": items, "bundle_root": bundle, "output_dir": out, "mask_dir": out, "device": pipeline.device}
    Workflow(plan.bundle, ["inference", "evaluate"], {"announce": False}, trust=pipeline.trust, **values).run()
    if not any(case.label for case in cases):
        return None
    tables = read_json(out / "metrics.json")
    return {"summary": tables["summary"][domain.name], "cases": tables["cases"]}
