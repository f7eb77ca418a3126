"""The papers' comparison figures, all from the first seed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from papers.bench import TRANSLATORS, Bench, Cell
from scanbridge.common.files import read_json
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import table_of
from scanbridge.data.layouts import find_domains
from scanbridge.io.reading import read_image
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path
from scanbridge.model import Model
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.report.colours import structure_colours

PICTURED = ("No adaptation", "DANN", "ADDA", "CycleGAN", "PnP-AdaNet", "Default (U-Net)")
CHARTED = {"FID": "fid", "LPIPS similarity (%)": "lpips_similarity"}

Grid = dict[str, dict[str, Any]]


def masks(bench: Bench, target: Domain, cells: Mapping[str, Cell]) -> Grid:
    """Three test cases, with their labels and the first seed's masks."""
    shown = {name: cell for name, cell in cells.items() if name in PICTURED}
    if not shown:
        return {}
    first = next(iter(shown.values()))
    plan = Plan.of_bundle(bench.folder(first) / "run/bundle")
    scored = {row["case"] for row in bench.metrics(first)[0]["cases"] if row["data"] == target.name}
    colours = list(structure_colours([label.name for label in plan.labels]).values())
    own_values = tuple(plan.structures)
    rows = {}
    for case in [case for case in target.cases if case.name in scored][:3]:
        image = read_image(case.image)
        files = {"Labels": (case.label, table_of(target))}
        for name, cell in shown.items():
            files[name] = output_path(bench.folder(cell) / "masks" / target.name, case.name, case.image), own_values
        drawn: dict[str, Any] = {"Scan": None}
        for name, (path, table) in files.items():
            assert path is not None
            voxels = LabelMap.read(path, table, image).as_classes(plan.structures).voxels
            drawn[name] = pictures.in_slices(Scan(voxels, image.affine), plan.geometry.plane).volume
        sliced, index = pictures.in_slices(image, plan.geometry.plane), pictures.fullest_slice(drawn["Labels"])
        rows[case.name] = {
            n: pictures.overlay(sliced, plan.domain(target.name), index, m, True, colours=colours)
            for n, m in drawn.items()
        }
    return rows


def training_scans(bench: Bench, source: Domain, cells: Mapping[str, Cell]) -> Grid:
    """Three of the source's training cases, as each translator gave them to the segmenter."""
    runs = {name: bench.folder(cell) / "run" for name, cell in cells.items() if name in TRANSLATORS}
    rows: Grid = {}
    for name, run in runs.items():
        plan, (translated,) = Plan.of_bundle(run / "bundle"), find_domains(list(run.glob("stages/translate/data/*/")))
        for case in translated.cases[:3]:
            original = next(each for each in source.cases if each.name == case.name)
            for title, path, domain in (("Scan", original.image, plan.domains[0]), (name, case.image, plan.domains[1])):
                image = pictures.in_slices(read_image(path), plan.geometry.plane)
                picture = pictures.overlay(image, domain, image.shape[0] // 2, None, True)
                rows.setdefault(case.name, {})[title] = np.asarray(picture)
    return rows


def directions(bench: Bench, domains: Sequence[Domain], tested: Sequence[str], cells: Mapping[str, Cell]) -> Grid:
    """A test image in every direction, by each translator."""
    models = {name: Model(bench.folder(cell) / "run", bench.device) for name, cell in cells.items()}
    plan = next(iter(models.values())).plan

    def example(domain: Domain) -> Scan:
        cases: list[Case] = [c for c in domain.cases if c.name in tested] or domain.part("test") or domain.part("train")
        return read_image(cases[0].image)

    def shown(scan: Scan) -> Any:
        sliced = pictures.in_slices(scan, plan.geometry.plane)
        return pictures.overlay(sliced, plan.domains[0], sliced.shape[0] // 2, None, scan.is_picture)

    rows = {}
    for source, target in permutations(domains, 2):
        scan = example(source)
        stored = Scan(scan.voxels.astype(scan.stored_as), scan.affine, is_picture=scan.is_picture)
        row = {"Source": shown(scan)}
        for name, model in models.items():
            result = model.predict(stored, domain=source.name, to=target.name)["translations"][target.name]
            row[name] = shown(Scan(result.voxels, result.affine, is_picture=scan.is_picture))
        rows[f"{source.name} → {target.name}"] = row | {"A real target": shown(example(target))}
    return rows


def scores(bench: Bench, cells: Mapping[str, Cell]) -> Figure:
    """The translators' scores by direction, and the training loss."""
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    *bars, losses = figure.subplots(1, 3)
    for index, (name, cell) in enumerate(cells.items()):
        ways = bench.metrics(cell)[0]["directions"]
        places = np.arange(len(ways)) + 0.8 * (index + 0.5) / len(cells) - 0.4
        for axes, (heading, measure) in zip(bars, CHARTED.items(), strict=True):
            values = [direction["rows"]["translated"][measure]["value"] for direction in ways]
            axes.bar(places, values, 0.8 / len(cells), label=name, color=f"C{index}")
            titles = [f"{direction['source']}\n↓\n{direction['target']}" for direction in ways]
            axes.set_xticks(range(len(titles)), titles, parse_math=False, fontsize=7)
            axes.set_title(heading)
        curves = read_json(bench.folder(cell) / "run/stages/translator/history.json")["curves"]
        if "domain" in curves:
            losses.plot(*np.transpose(curves["domain"]), color=f"C{index}")
    losses.set(title="MDT-Net's domain loss", xlabel="step", yscale="log")
    figure.legend(*bars[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(cells))
    return figure
