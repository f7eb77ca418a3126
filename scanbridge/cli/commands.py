"""What each command does with its options.

Importing PyTorch and MONAI takes seconds. So each command imports what it needs itself, after checking its options.
"""

from __future__ import annotations

import itertools
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanbridge.common.errors import UserError
from scanbridge.common.files import read_json
from scanbridge.common.stored import RUN_RECORD
from scanbridge.runs.methods import method_of
from scanbridge.runs.request import Request

if TYPE_CHECKING:
    from scanbridge.model import Model

REQUEST_OPTIONS = {field.name for field in fields(Request)}


def check(options: Namespace) -> None:
    from scanbridge.data.checking.check import check_folders
    from scanbridge.data.checking.summary import summarise_domain
    from scanbridge.data.discovery.list_writer import write_list
    from scanbridge.data.labels.renaming import with_renames
    from scanbridge.data.labels.structures import require_known_renames
    from scanbridge.data.layouts import find_domains

    domains = with_renames(find_domains(options.data), options.rename)
    require_known_renames(domains)
    if options.list:  # first, since it is the remedy for many a problem
        write_list(domains, options.list)
        print(f"List of the cases: {options.list}. Edit it, and give it as DATA.")
    findings = check_folders(domains)
    for domain in domains:
        print(domain.name, *summarise_domain(domain, findings, domains), sep="\n  ")
    findings.report()
    print("Nothing stops training, but read the warnings." if findings.warnings else "No problems found.")
    if options.sheet:
        from scanbridge.runs.sheet import write_sheet

        write_sheet(options.data, options.sheet, options.rename, options.channels)
        print(f"Contact sheet: {options.sheet}")


def models(options: Namespace) -> None:
    from scanbridge.installed import pretrained_bundles

    for name, folder in pretrained_bundles().items():
        about = read_json(folder / "configs/metadata.json")
        scores = ", ".join(f"{measure}: {value}" for measure, value in about["eval_metrics"].items())
        facts = [f"On public test cases, {scores}", f"Licence: {about['weights_licence']}"]
        print(name, about["description"], *facts, f"Card: {folder / 'docs/README.md'}", sep="\n  ")


def train(options: Namespace) -> None:
    method_of(options.command, options.method)  # refuses a misspelt one
    if not (options.source or options.start):
        raise UserError("Give labelled scans as --source, or a trained model as --from.")
    given = {name: value for name, value in vars(options).items() if name in REQUEST_OPTIONS}
    targets = getattr(options, "target", None) or ()
    _require_paths([*(options.source or ()), *targets])
    _run(Request(sources=options.source or (), targets=targets, overrides=dict(options.set), **given), options.started)


def _require_paths(arguments: Sequence[str]) -> None:
    """Each is PATH or NAME=PATH."""
    for argument in arguments:
        readings = [Path(text).expanduser() for text in (argument, argument.partition("=")[2]) if text]
        if readings and not any(path.exists() for path in readings):
            raise UserError(f"{readings[-1].absolute()}: no such file or folder. Check the path.")


def demo(options: Namespace) -> None:
    from scanbridge.runs.demo import demo_requests

    budget = {"minutes": options.minutes, "steps": options.steps}
    for request in demo_requests(options.phantom, options.out, options.seed, options.device, **budget):
        _run(request, time.monotonic())
    print("These scans are synthetic phantoms: their scores say nothing about accuracy on patients.")


def _run(request: Request, started: float) -> None:
    from scanbridge.metrics.tables import AS_SEGMENTED, format_counts, format_figure, overlap_warning
    from scanbridge.metrics.translation_tables import format_translation_tables
    from scanbridge.runs.training import run_training

    metrics = run_training(request, started)
    if "directions" in metrics:
        print(format_translation_tables(metrics))
    for name, verdict in metrics.get("verdicts", {}).items():
        print(f"Verdict on {name}: {verdict['result']}. {verdict['summary']}", *verdict["advice"], sep="\n  ")
    for name, domain in metrics.get("domains", {}).items():
        if domain["after"]:
            means = {m: domain[m]["summary"][AS_SEGMENTED]["mean"] for m in ("before", "after") if m in domain}
            before = f" (before adaptation {format_figure(means['before']['dice'])})" if "before" in means else ""
            cases = f"{means['after']['cases']} {domain['split']} cases"
            print(f"Mean Dice on {name}, {cases}: {format_figure(means['after']['dice'])}{before}")
            for model, figures in means.items():
                print(f"  Structures{f' {model} adaptation' * (len(means) > 1)}: {format_counts(figures)}")
            if warning := overlap_warning(domain["after"]["cases"]):
                print(warning)
    print(f"Report: {request.out / 'report.html'}")


def _open(model: str, options: Namespace, translator: bool | None = None) -> Model:
    from scanbridge.sharing.models import find_bundle

    folder = find_bundle(model, translator)

    from scanbridge.model import Model

    return Model(folder, getattr(options, "device", None), options.trust)


def _apply(model: str, translator: bool | None, configs: Sequence[str], options: Namespace, **values: Any) -> None:
    ids = dict(getattr(options, "set", ()))
    _require_paths(values["dataset_dir"])
    opened = _open(model, options, translator)
    opened.run(configs, ids, output_dir=options.out, domain=options.domain, **values)


def segment(options: Namespace) -> None:
    values = {"dataset_dir": options.inputs, "uncertainty": options.uncertainty, "format": options.format}
    _apply(options.model, False, ["inference"], options, **values)
    if options.format:
        identity = " They carry the patients' names and IDs." * (options.format != "separate")
        print(f"The masks as {options.format} are in {options.out / options.format}.{identity}")
    print(f"Cases to review first, and volumes: {options.out / 'review.csv'}")


def translate(options: Namespace) -> None:
    _apply(options.model, True, ["inference"], options, dataset_dir=options.inputs, to=options.to)


def evaluate(options: Namespace) -> None:
    from scanbridge.metrics.predictions import score_predictions
    from scanbridge.metrics.tables import format_tables
    from scanbridge.metrics.translation_tables import format_translation_tables

    if options.predictions:
        if options.set or options.domain:
            raise UserError("--set and --domain go with a MODEL, not with --predictions.")
        score_predictions(
            options.predictions, options.paths, options.split, options.labels, options.out, options.rename
        )
    else:
        runs = list(itertools.takewhile(lambda path: (Path(path) / RUN_RECORD).is_file(), options.paths))
        models = runs or options.paths[:1]
        data = options.paths[len(models) :]
        if not data:
            raise UserError("evaluate needs MODEL and DATA, or --predictions DIR and DATA.")
        if options.labels:
            raise UserError("--labels goes with --predictions. A MODEL is scored on all its structures.")
        if len(models) > 1:
            _pool_folds(models, data, options)
        else:
            values = {"dataset_dir": data, "split": options.split, "rename": options.rename}
            _apply(models[0], None, ["inference", "evaluate"], options, **values)
    metrics = read_json(options.out / "metrics.json")
    print(format_translation_tables(metrics) if "directions" in metrics else format_tables(metrics))
    print(f"Tables: {options.out}")


def _pool_folds(runs: Sequence[str], data: Sequence[str], options: Namespace) -> None:
    if options.split != "test" or options.set:
        raise UserError("Several runs are each scored on their own fold, so --split and --set cannot be given.")
    models = [_open(run, options, translator=False) for run in runs]

    from scanbridge.folds import score_folds

    score_folds(models, data, options.out, options.domain, options.rename)


def export(options: Namespace) -> None:
    model = _open(options.model, options)
    print(f"Wrote {model.export(options.out, options.format, options.public, options.domain)}")


def label(options: Namespace) -> None:
    model = _open(options.model, options).ready()

    from scanbridge.label.launch import serve

    serve(model, options.studies, options.out, options.port, options.domain)


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "demo": demo,
    "models": models,
    "check": check,
    "train": train,
    "adapt": train,
    "train-translator": train,
    "translate": translate,
    "segment": segment,
    "evaluate": evaluate,
    "export": export,
    "label": label,
}
