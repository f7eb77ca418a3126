"""Gathering what `RUN/report.html` shows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge import __version__
from scanbridge.data.dataset import Case, Domain, Structure
from scanbridge.data.label_files import Label
from scanbridge.data.label_maps import LabelMap
from scanbridge.data.label_table import read_label_table
from scanbridge.data.layouts import find_domains
from scanbridge.data.patients import describe_patients
from scanbridge.data.structures import table_of
from scanbridge.files import read_json, write_text
from scanbridge.io.formats import is_picture
from scanbridge.io.writing import output_path
from scanbridge.metrics import tables
from scanbridge.phantoms import is_phantom
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.report.translation import translation_panels
from scanbridge.runs.pipeline import Pipeline
from scanbridge.runs.scoring import PICTURED_CASES, cases_to_score, mask_folder
from scanbridge.templating import render

MODELS = ("before", "after")


def about_run(pipeline: Pipeline, steps: dict[str, int]) -> dict[str, Any]:
    """The curves, settings and splits with which every run's report ends."""
    folder = pipeline.folder
    histories = {stage: read_json(folder.stages / stage / "history.json")["curves"] for stage in steps}
    return {
        "version": __version__,
        "request": pipeline.request,
        "preset": pipeline.preset,
        "steps": steps,
        "facts": describe(Plan.of_bundle(folder.bundle)),
        "splits": pipeline.study.splits(),
        "patients": {domain.name: describe_patients(domain) for domain in pipeline.study.domains},
        "curves": {stage: pictures.curves_url(curves) for stage, curves in histories.items() if curves},
    }


def write_report(pipeline: Pipeline, metrics: dict[str, Any], about: dict[str, Any]) -> None:
    study, plan = pipeline.study, Plan.of_bundle(pipeline.folder.bundle)
    page = render(
        "segmentation.html",
        about=about,
        is_phantom=any(is_phantom(domain.folder) for domain in study.domains),
        legend=[(label.name, pictures.colour_of(channel)) for channel, label in enumerate(plan.labels, start=1)],
        domains=[_section(pipeline, plan, d, metrics["domains"][d.name]) for d in study.targets + study.sources],
        translations=dict(_translations(pipeline, plan)),
        tables=tables,
    )
    write_text(pipeline.folder.path / "report.html", page)


def _section(pipeline: Pipeline, plan: Plan, domain: Domain, metrics: dict[str, Any]) -> dict[str, Any]:
    _, cases = cases_to_score(domain, domain in pipeline.study.sources)
    models = [model for model in MODELS if model in metrics]
    titles = {model: f"{model.capitalize()} adaptation" if len(models) > 1 else "Model" for model in models}
    folders = {titles[model]: mask_folder(pipeline, domain, model) for model in models}
    one_piece = {label.name for label in plan.labels if label.one_piece}
    scores = {titles[model]: metrics[model] for model in models if metrics[model]}
    return {
        "name": domain.name,
        "role": metrics["role"],
        "split": metrics["split"],
        "scores": scores,
        "review": metrics.get("review", []),
        "case_dice": {title: _dice_by_case(s["cases"], one_piece) for title, s in scores.items()},
        "overlays": {case.name: _overlays(plan, domain, case, folders) for case in cases[:PICTURED_CASES]},
    }


def _dice_by_case(rows: list[dict[str, Any]], one_piece: set[str]) -> dict[str, dict[str, float | None]]:
    result: dict[str, dict[str, float | None]] = {}
    for row in tables.as_segmented(rows, one_piece):
        result.setdefault(row["case"], {})[row["structure"]] = row["dice"]
    return result


def _overlays(plan: Plan, domain: Domain, case: Case, folders: dict[str, Path]) -> dict[str, str]:
    """One slice of a case: bare in each channel, with each model's mask, and with its labels."""
    image = case.read(plan.channel_choice)

    def classes(path: Label, table: tuple[Structure, ...]) -> np.ndarray:
        return pictures.in_slices(LabelMap.read(path, table, image).as_classes(plan.structures), plan.geometry).volume

    masks = {
        title: classes(output_path(folder, case.name, case.image), read_label_table(folder))
        for title, folder in folders.items()
    }
    if case.label:
        masks["Labels"] = classes(case.label, table_of(domain))
    index = pictures.fullest_slice(list(masks.values())[-1])
    sliced, planned = pictures.in_slices(image, plan.geometry), plan.domain(domain.name)
    to_scale = not plan.oct or is_picture(case.image)
    shown = pictures.shown_channels(sliced)
    titles = [f"Scan ({name})" for name in plan.channels] if len(shown) > 1 else ["Scan"]
    panels = {titles[channel]: pictures.overlay(sliced, planned, index, None, to_scale, channel) for channel in shown}
    panels |= {title: pictures.overlay(sliced, planned, index, mask, to_scale) for title, mask in masks.items()}
    return {title: pictures.picture_url(panel) for title, panel in panels.items()}


def _translations(pipeline: Pipeline, plan: Plan) -> Iterator[tuple[str, dict[str, str]]]:
    """For each direction that a stage translated in, one B-scan of what the segmenter was trained on."""
    domains = {domain.name: domain for domain in pipeline.study.domains}

    def middle(case: Case) -> np.ndarray:
        volume = pictures.in_slices(case.read(plan.channel_choice), plan.geometry).volume
        return np.asarray((volume[len(volume) // 2] - min(0, volume.min())) / (volume.max() - min(0, volume.min())))

    for folder in find_domains(sorted(pipeline.folder.stages.glob("*/data/*/"))):
        if folder.translated:
            source, target = (domains[name] for name in folder.translated)
            translation = folder.cases[0]
            original = next(case for case in source.cases if case.name == translation.name)
            panels = translation_panels(middle(original), middle(translation), middle(target.part("train")[0]))
            yield f"{source.name} → {target.name}: {original.name}", panels
