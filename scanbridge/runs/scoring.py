"""Scoring a finished run. This is the first and only time that a training command opens target labels."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UnmatchedLabelsError, UserError
from scanbridge.common.files import read_json, write_json
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.items import Item, image_item
from scanbridge.data.mask_folder import read_review
from scanbridge.data.scoring import scoring_items
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.metrics.scores import Row
from scanbridge.metrics.tables import as_segmented, by_case, is_false_alarm, mean_dice, worst_first
from scanbridge.metrics.verdict import verdict_of
from scanbridge.planning.answering import counterpart
from scanbridge.planning.plan import Plan
from scanbridge.runs.description import Run
from scanbridge.runs.workflow import Workflow

FORMAT_VERSION = 2  # of the scores in it, as in `metrics/tables.py`
PICTURED_CASES = 4  # of each domain
SCORED_IMAGES = 32  # of each domain, in a translator's own report

logger = logging.getLogger(__name__)


def cases_to_score(domain: Domain, is_source: bool) -> tuple[str, list[Case]]:
    """A domain's labelled test cases. Failing those, a target's labelled training cases, or a few scans to look at."""
    for part in ("test",) if is_source else ("test", "train"):
        if labelled := [case for case in domain.part(part) if case.label]:  # type: ignore[arg-type]
            return part, labelled
    if domain.part("test"):
        return "test", domain.part("test")[:PICTURED_CASES]
    return "train", [replace(case, label=None) for case in domain.part("train")[:PICTURED_CASES]]


def case_rows(scores: dict[str, Any] | None, plan: Plan) -> dict[str, list[Row]]:
    """Each case's row for each structure, from one model's entry in `metrics.json`."""
    return by_case(as_segmented(scores["cases"] if scores else [], {x.name for x in plan.labels if x.usual.one_piece}))


def worst_cases(run: Run, domain: Domain, plan: Plan, after: dict[str, Any] | None) -> list[Case]:
    """Those to picture: scored cases by rising Dice, then others by rising confidence. Only the first keep labels."""
    ranked = worst_first(case_rows(after, plan))
    confidence = {row["case"]: row["confidence"] for row in read_review(mask_folder(run, domain, "after"))}
    cases = [case for case in domain.cases if case.name in confidence]
    scored = sorted((c for c in cases if c.name in ranked), key=lambda c: ranked.index(c.name))
    others = sorted((replace(c, label=None) for c in cases if c.name not in ranked), key=lambda c: confidence[c.name])
    return [*scored, *others][:PICTURED_CASES]


def mask_folder(run: Run, domain: Domain, model: str) -> Path:
    """The final model's masks of a target are those that the user gets."""
    if model == "after" and domain in run.study.targets:
        return run.folder.masks / f"target-{run.study.targets.index(domain) + 1}"
    return _score_folder(run, domain, model)


def _score_folder(run: Run, domain: Domain, model: str) -> Path:
    """By the domain's number, since its name may be any text."""
    return run.folder.scores / f"domain-{run.study.domains.index(domain) + 1}" / model


def score_run(run: Run) -> dict[str, Any]:
    """Segment each domain with the run's bundle, and each target also with the bundle from before adaptation."""
    folder, study = run.folder, run.study
    plan, domains = Plan.of_bundle(folder.bundle), {}
    for domain in study.domains:
        try:
            domains[domain.name] = _score_domain(run, domain, plan, run.unadapted)
        except UserError as error:
            raise UserError(f"{error}\nThe bundle is complete. Repeat the command to score it and report.") from error
    record = folder.record()
    metrics = {"format_version": FORMAT_VERSION, "method": run.request.method, "steps": record["steps"]}
    verdicts = {target.name: _verdict(run, target, domains[target.name], plan) for target in study.targets}
    metrics = {"verdicts": verdicts, **metrics, "domains": domains}
    write_json(folder.path / "metrics.json", metrics)
    return metrics


def _verdict(run: Run, domain: Domain, target: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """Cases whose corrections were trained on would flatter the model, so they count as unlabelled."""
    splits = StoredSplits.of_run(run.folder.path) or run.splits  # the stored ones know of earlier runs too
    learned = {case.name for case in domain.cases if splits.trained_on(case)}
    scored = {case: each for case, each in case_rows(target["after"], plan).items() if case not in learned}
    dice = {case: mean_dice(each) for case, each in scored.items()}
    request = run.request
    may_be_short = request.steps is not None or (request.minutes or math.inf) < run.method.minutes
    false_alarms = [case for case in scored if is_false_alarm(scored[case])]
    before = {case: mean_dice(each) for case, each in case_rows(target.get("before"), plan).items()}
    agreement = judge.agreement if (judge := plan.domain(domain.name).judge) else None
    return verdict_of(target["review"], dice, may_be_short, false_alarms, learned, agreement, before)


def score_translator(run: Run, about: dict[str, Any]) -> dict[str, Any]:
    """A translator's own evaluate config scores the images that were set aside, and writes the report."""
    folder, study = run.folder, run.study
    values = {"bundle_root": folder.bundle, "output_dir": folder.path, "device": run.device, "about": about}
    configs = ["inference", "evaluate"]
    scoring = Workflow(run.main.stage.bundle, configs)  # it shares some ids with training, such as where weights lie
    ids = {name: value for name, value in run.main.ids.items() if name in scoring.knobs()}
    workflow = Workflow(
        run.main.stage.bundle,
        configs,
        ids | {"split": "validation", "most_images": SCORED_IMAGES},
        domains=study.domains,
        trust=run.request.is_trusted,
        **values,
    )
    try:
        workflow.run()
    except UserError as error:
        raise UserError(f"{error}\nThe bundle is complete. Score it with scanbridge evaluate.") from error
    return read_json(folder.path / "metrics.json")


def scoring_seconds(run: Run, bundle: Path, scratch: Path) -> float:
    """About how long `score_run` will take, from a trial's model and one scan of each domain. No label is opened."""
    plan, seconds = Plan.of_bundle(bundle), 0.0
    for number, domain in enumerate(run.study.domains):
        is_target = domain in run.study.targets
        # Not `cases_to_score`, or a target's labels would change the number of steps.
        cases = domain.part("test") or domain.part("train")[:PICTURED_CASES]
        items = [image_item(cases[0], domain.name)]
        values = {"items": items, "bundle_root": bundle, "output_dir": scratch / str(number), "device": run.device}
        workflow = Workflow(plan.bundle, ["inference"], {"announce": False}, trust=run.request.is_trusted, **values)
        workflow.run()  # the first scan warms up, and so says little about the others
        started = time.monotonic()
        workflow.run()
        seconds += (time.monotonic() - started) * (len(cases) + is_target * len(domain.cases))
    return seconds


def _score_domain(run: Run, domain: Domain, plan: Plan, before: Path | None) -> dict[str, Any]:
    """The final model goes first, since its results say which cases the earlier one must segment for the pictures."""
    role = plan.domain(domain.name).role  # corrections are given as sources
    is_target = domain in run.study.targets
    part, cases = cases_to_score(domain, domain in run.study.sources)
    labelled, segmented = [case for case in cases if case.label], domain.cases if is_target else cases
    try:
        after = _score(run, domain, labelled, segmented, "after", run.folder.bundle)
    except UnmatchedLabelsError as error:  # a target needs no labels, so these may well be for another task
        logger.warning("warning: %s Its scans are segmented, but not scored.", error)
        labelled, after = [], _score(run, domain, [], segmented, "after", run.folder.bundle)
    result: dict[str, Any] = {"role": role, "split": part}
    if before and role == "target" and counterpart(plan.domain(domain.name), Plan.of_bundle(before)):
        pictured = worst_cases(run, domain, plan, after)
        result["before"] = _score(run, domain, labelled, pictured, "before", before)
    result["after"] = after
    if is_target:
        review = read_review(mask_folder(run, domain, "after"))
        result["review"] = [{key: value for key, value in row.items() if key != "scan"} for row in review]
    return result


def _score(
    run: Run, domain: Domain, labelled: list[Case], also: Sequence[Case], model: str, bundle: Path
) -> dict[str, Any] | None:
    """Segment each case once, and score the `labelled` ones."""
    plan, out, masks = (
        Plan.of_bundle(bundle),
        _score_folder(run, domain, model),
        mask_folder(run, domain, model),
    )
    known = counterpart(Plan.of_bundle(run.folder.bundle).domain(domain.name), plan)
    # What a source never draws was left out of its loss, so it is left out of its scores.
    expected = None if domain in run.study.sources and not run.method.corrects else plan.expected_structures
    items: list[Item] = [
        *scoring_items(domain, labelled, plan.structures, expected, known, StoredSplits.beside(bundle))
    ]
    names = {case.name for case in labelled}
    items += [image_item(case, known) for case in also if case.name not in names]
    values = {"items": items, "bundle_root": bundle, "output_dir": out, "mask_dir": masks, "device": run.device}
    ids = {"announce": False, "previews": masks != out}
    Workflow(plan.bundle, ["inference", "evaluate"], ids, trust=run.request.is_trusted, **values).run()
    if not labelled:
        return None
    tables = read_json(out / "metrics.json")
    return {"summary": tables["summary"][domain.name], "cases": tables["cases"]}
