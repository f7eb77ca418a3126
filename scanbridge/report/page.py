"""Gathering what `RUN/report.html` shows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from scanbridge import __version__
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.structures import label_fields, to_channels
from scanbridge.files import read_json, write_text
from scanbridge.io.reading import Scan, read_image, read_label
from scanbridge.io.writing import output_path
from scanbridge.metrics import tables
from scanbridge.phantoms import PHANTOM_NOTE
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.runs.pipeline import Pipeline
from scanbridge.runs.scoring import PICTURED_CASES, cases_to_score, mask_folder
from scanbridge.templating import render

MODELS = ("before", "after")


def write_report(pipeline: Pipeline, metrics: dict[str, Any]) -> None:
    folder, study = pipeline.folder, pipeline.study
    plan = Plan.of_bundle(folder.bundle)
    histories = {stage: read_json(folder.stages / stage / "history.json")["curves"] for stage in metrics["steps"]}
    page = render(
        "report.html",
        version=__version__,
        request=pipeline.request,
        preset=pipeline.preset,
        steps=metrics["steps"],
        facts=describe(plan),
        splits=study.splits(),
        legend=[(label.name, pictures.colour_of(channel)) for channel, label in enumerate(plan.labels, start=1)],
        curves={stage: pictures.curves_url(curves) for stage, curves in histories.items()},
        domains=[_section(pipeline, plan, d, metrics["domains"][d.name]) for d in study.targets + study.sources],
        tables=tables,
    )
    write_text(folder.path / "report.html", page)


def _section(pipeline: Pipeline, plan: Plan, domain: Domain, metrics: dict[str, Any]) -> dict[str, Any]:
    _, cases = cases_to_score(domain, metrics["role"] == "source")
    models = [model for model in MODELS if model in metrics]
    titles = {model: f"{model.capitalize()} adaptation" if len(models) > 1 else "Model" for model in models}
    folders = {titles[model]: mask_folder(pipeline, domain, model) for model in models}
    one_piece = {label.name for label in plan.labels if label.one_piece}
    scores = {titles[model]: metrics[model] for model in models if metrics[model]}
    return {
        "name": domain.name,
        "role": metrics["role"],
        "split": metrics["split"],
        "is_phantom": (domain.folder / PHANTOM_NOTE).is_file(),
        "scores": scores,
        "case_dice": {title: _dice_by_case(s["cases"], one_piece) for title, s in scores.items()},
        "overlays": {case.name: _overlays(plan, domain, case, folders) for case in cases[:PICTURED_CASES]},
    }


def _dice_by_case(rows: list[dict[str, Any]], one_piece: set[str]) -> dict[str, dict[str, float | None]]:
    result: dict[str, dict[str, float | None]] = {}
    for row in tables.as_segmented(rows, one_piece):
        result.setdefault(row["case"], {})[row["structure"]] = row["dice"]
    return result


def _overlays(plan: Plan, domain: Domain, case: Case, folders: dict[str, Path]) -> dict[str, str]:
    """One slice of a case: bare, with each model's mask, and with its labels."""
    image = read_image(case.image)

    def channels(path: Path, **fields: Any) -> np.ndarray:
        voxels = to_channels(read_label(path, image).voxels, path=path, **fields)
        return pictures.in_slices(Scan(voxels, image.affine), plan.geometry).voxels

    own_values = {label.value: channel for channel, label in enumerate(plan.labels, start=1)}
    masks = {
        title: channels(output_path(folder, case.name, case.image), channels=own_values, declared=False)
        for title, folder in folders.items()
    }
    if case.label:
        masks["Labels"] = channels(case.label, **label_fields(domain, plan.structures))
    index = pictures.fullest_slice(list(masks.values())[-1])
    sliced, planned = pictures.in_slices(image, plan.geometry), plan.domain(domain.name)
    panels: dict[str, np.ndarray | None] = {"Scan": None, **masks}
    return {title: pictures.picture_url(pictures.overlay(sliced, planned, index, m)) for title, m in panels.items()}
