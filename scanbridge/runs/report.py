"""Gathering what `RUN/report.html` shows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge import __version__
from scanbridge.common.files import read_json, write_text
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.labels.labelling import Labelling
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import table_of
from scanbridge.data.labels.table import read_label_table
from scanbridge.data.layouts import find_domains
from scanbridge.data.mask_folder import sizes_in
from scanbridge.data.patients import describe_patients
from scanbridge.io.formats import is_picture
from scanbridge.io.writing import output_path
from scanbridge.metrics import tables
from scanbridge.phantoms import is_phantom
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.report.colours import structure_colours
from scanbridge.report.comparison import LABELS, case_panels
from scanbridge.report.curves import curves_url
from scanbridge.report.previews import flags_of
from scanbridge.report.templating import render
from scanbridge.report.translation import translation_panels
from scanbridge.report.views import views_of
from scanbridge.runs.description import Run
from scanbridge.runs.scoring import case_rows, mask_folder, worst_cases

MODELS = ("before", "after")


def about_run(run: Run, steps: dict[str, int]) -> dict[str, Any]:
    """The curves, settings and splits with which every run's report ends."""
    folder, study = run.folder, run.study
    histories = {stage: read_json(folder.stages / stage / "history.json")["curves"] for stage in steps}
    return {
        "version": __version__,
        "request": run.request,
        "preset": run.preset,
        "steps": steps,
        "facts": describe(Plan.of_bundle(folder.bundle)),
        "splits": run.study.splits(),
        "patients": {
            domain.name: describe_patients(domain) for domain in [*study.domains, *study.corrections.values()]
        },
        "curves": {stage: curves_url(curves) for stage, curves in histories.items() if curves},
    }


def write_report(run: Run, metrics: dict[str, Any], about: dict[str, Any]) -> None:
    study, plan = run.study, Plan.of_bundle(run.folder.bundle)
    page = render(
        "segmentation.html",
        about=about,
        is_phantom=any(is_phantom(domain.folder) for domain in study.domains),
        verdicts=metrics.get("verdicts", {}),
        colours=structure_colours([label.name for label in plan.labels]),
        domains=[_section(run, plan, d, metrics["domains"][d.name]) for d in study.targets + study.sources],
        translations=dict(_translations(run, plan)),
        tables=tables,
    )
    write_text(run.folder.path / "report.html", page)


def _section(run: Run, plan: Plan, domain: Domain, metrics: dict[str, Any]) -> dict[str, Any]:
    models = [model for model in MODELS if model in metrics]
    titles = {model: f"{model.capitalize()} adaptation" if len(models) > 1 else "Model" for model in models}
    folders = {titles[model]: mask_folder(run, domain, model) for model in models}
    scores = {titles[model]: metrics[model] for model in models if metrics[model]}
    by_model, final = [case_rows(each, plan) for each in scores.values()], case_rows(metrics["after"], plan)
    review = {row["case"]: _review_line(row) for row in metrics.get("review", [])}
    return {
        "name": domain.name,
        "role": metrics["role"],
        "split": metrics["split"],
        "scores": scores,
        "review": review,
        "masks": folders[titles["after"]].relative_to(run.folder.path).as_posix(),
        "case_rows": {case: [each[case] for each in by_model] for case in tables.worst_first(final)},
        "pictures": {
            case.name: _panels(plan, domain, case, folders) for case in worst_cases(run, domain, plan, metrics["after"])
        },
    }


def _review_line(row: dict[str, Any]) -> dict[str, Any]:
    unit, sizes = sizes_in(row)
    return row | {"flags": flags_of(row), "unit": unit, "sizes": sizes}


def _panels(plan: Plan, domain: Domain, case: Case, folders: dict[str, Path]) -> list[dict[str, str]]:
    image = case.read(plan.channel_choice)
    masks = {}
    for title, folder in folders.items():
        stored = LabelMap.read(output_path(folder, case.name, case.image), read_label_table(folder), image)
        masks[title] = stored.as_classes(plan.structures)
    if case.label:
        masks[LABELS] = Labelling(table_of(domain), tuple(plan.structures)).read(case.label, image)
    windows = [scaling.window for scaling in plan.domain(domain.name).scalings]
    colours = structure_colours([label.name for label in plan.labels])
    views = views_of(image, masks, plan.geometry.plane, plan.oct, windows, is_picture(case.image))
    return case_panels(views, list(colours.values()), plan.channels)


def _translations(run: Run, plan: Plan) -> Iterator[tuple[str, dict[str, str]]]:
    """For each direction that a stage translated in, one B-scan of what the segmenter was trained on."""
    domains = {domain.name: domain for domain in run.study.domains}

    def middle(case: Case) -> np.ndarray:
        volume = pictures.in_slices(case.read(plan.channel_choice), plan.geometry.plane).volume
        return np.asarray((volume[len(volume) // 2] - min(0, volume.min())) / (volume.max() - min(0, volume.min())))

    for folder in find_domains(sorted(run.folder.stages.glob("*/data/*/"))):
        if folder.translated:
            source, target = (domains[name] for name in folder.translated)
            translation = folder.cases[0]
            original = next(case for case in source.cases if case.name == translation.name)
            panels = translation_panels(middle(original), middle(translation), middle(target.part("train")[0]))
            yield f"{source.name} → {target.name}: {original.name}", panels
