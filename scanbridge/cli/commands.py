"""What each command does with its options."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scanbridge.data.check import check_domain, mismatched_structures
from scanbridge.data.layouts import find_domains
from scanbridge.errors import UserError
from scanbridge.files import read_json
from scanbridge.metrics.predictions import score_predictions
from scanbridge.metrics.tables import AS_SEGMENTED, format_figure, format_tables
from scanbridge.planning.plan import Plan
from scanbridge.runs.demo import demo_request
from scanbridge.runs.folder import find_bundle
from scanbridge.runs.request import Request
from scanbridge.runs.training import run_training
from scanbridge.runs.workflow import Workflow

SHARED_OPTIONS = ("out", "start", "minutes", "steps", "preset", "network", "labels", "test_cases", "plan", "seed")


def check(options: Namespace) -> None:
    domains = find_domains(options.data)
    problems = mismatched_structures(domains)
    for domain in domains:
        findings = check_domain(domain)
        print(domain.name, *findings.facts, sep="\n  ")
        problems += findings.problems
    if problems:
        raise UserError("\n  ".join([f"{len(problems)} problem{'s' * (len(problems) > 1)} found:", *problems]))
    print("No problems found.")


def train_or_adapt(options: Namespace) -> None:
    request = Request(
        command=options.command,
        method=getattr(options, "method", "supervised"),
        sources=options.source,
        targets=getattr(options, "target", ()),
        device=options.device,
        trust=options.trust,
        overrides=dict(options.set),
        **{name: getattr(options, name) for name in SHARED_OPTIONS},
    )
    _run(request, options.started)


def demo(options: Namespace) -> None:
    _run(
        demo_request(options.phantom, options.out, options.seed, options.minutes, options.steps, options.device),
        options.started,
    )
    print("These scans are synthetic phantoms: their scores say nothing about accuracy on patients.")


def _run(request: Request, started: float) -> None:
    for name, domain in run_training(request, started)["domains"].items():
        if domain["after"]:
            means = {
                model: domain[model]["summary"][AS_SEGMENTED]["mean"]
                for model in ("before", "after")
                if model in domain
            }
            before = f" (before adaptation {format_figure(means['before']['dice'])})" if "before" in means else ""
            cases = f"{means['after']['cases']} {domain['split']} cases"
            print(f"Mean Dice on {name}, {cases}: {format_figure(means['after']['dice'])}{before}")
    print(f"Report: {request.out / 'report.html'}")


def _apply(model: Path, configs: Sequence[str], options: Namespace, **values: Any) -> None:
    """Run our own installed configs on a model's plan and weights. Its own configs are code, and are never run."""
    bundle = find_bundle(model)
    given = {"output_dir": options.out, "domain": options.domain, "trust": options.trust, "device_name": options.device}
    Workflow(Plan.of_bundle(bundle).bundle, configs, bundle_root=bundle, **given, **values).run()


def segment(options: Namespace) -> None:
    _apply(options.model, ["inference"], options, dataset_dir=options.inputs)


def evaluate(options: Namespace) -> None:
    if options.predictions:
        score_predictions(options.predictions, options.paths, options.split, options.labels, options.out)
    else:
        model, *data = options.paths
        if not data:
            raise UserError("evaluate needs MODEL and DATA, or --predictions DIR and DATA.")
        if options.labels:
            raise UserError("--labels goes with --predictions. A MODEL is scored on all its structures.")
        _apply(Path(model), ["inference", "evaluate"], options, dataset_dir=data, split=options.split)
    print(format_tables(read_json(options.out / "metrics.json")))
    print(f"Tables: {options.out}")


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "demo": demo,
    "check": check,
    "train": train_or_adapt,
    "adapt": train_or_adapt,
    "segment": segment,
    "evaluate": evaluate,
}
