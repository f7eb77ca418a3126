"""MDT-Net's Tables 1 to 4 and Figs. 2 to 4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from papers import published
from papers.bench import Bench, Cell, labelled_hold_out
from papers.output import Row, about, over_seeds, save_figure, write_grid, write_table
from papers.pnp import TRANSLATORS
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.layouts import find_domains
from scanbridge.errors import UserError
from scanbridge.files import digest, read_json
from scanbridge.io.reading import read_image
from scanbridge.io.scan import Scan
from scanbridge.metrics.tables import AS_SEGMENTED
from scanbridge.model import Model
from scanbridge.report import pictures

ABLATIONS = {
    "No residual output": "mdt-direct",
    "StyleBank's module": "mdt-bank",
    "VGG-19": "mdt-vgg19",
    "MDT-Net": "mdt",
}
NETWORKS = {"U-Net": "unet", "DeepLabV3+": "deeplabv3plus", "HRNet": "hrnet"}
MEASURES = {"KID ×1000": "kid", "FID": "fid", "LPIPS similarity (%)": "lpips_similarity", "DPD": "dpd"}
TEST_CASES = 5  # of each RETOUCH vendor, but at most a third


def held_out(domains: Sequence[Domain]) -> list[str]:
    """RETOUCH's test set has no labels, so the paper draws from its training set. Other data keeps its own split."""
    names = [name for domain in domains if domain.layout != "RETOUCH" for name in labelled_hold_out(domain)]
    for domain in (domain for domain in domains if domain.layout == "RETOUCH"):
        cases = sorted((case.name for case in domain.part("train")), key=digest)
        names += cases[: min(TEST_CASES, max(1, len(cases) // 3))]
    return names


def _argument(domain: Domain) -> str:
    """RETOUCH's root holds all vendors, and their unlabelled test sets."""
    folder = domain.part("train")[0].image.parents[1] if domain.layout == "RETOUCH" else domain.folder
    return f"{domain.name}={folder}"


def reproduce(bench: Bench, data: Sequence[str], tables: Sequence[int]) -> None:
    domains = find_domains(data)
    if len(domains) < 2:
        raise UserError("MDT-Net's tables need at least two domains. Give each vendor's folder.")
    if {2, 3} & {*tables} and not all(any(case.label for case in domain.cases) for domain in domains):
        raise UserError("Tables 2 and 3 need labels in every domain. Ask for --tables 1 4.")
    arguments, split = {domain.name: _argument(domain) for domain in domains}, {"test_cases": held_out(domains) or None}
    everything = list(arguments.values())
    is_retouch = all(domain.layout == "RETOUCH" for domain in domains)
    notes = [about(bench, domains), "± is the SD over seeds.", *[published.MDT_NOTE] * is_retouch]

    def translator(method: str, **ids: Any) -> Cell:
        name = " ".join(["translator", method, *(f"{key}={value}" for key, value in ids.items())])
        keeps = ["vgg"] * (method == ABLATIONS["VGG-19"])
        return Cell(name, "train-translator", method, everything, ids=ids, keeps=keeps, options=split)

    def write(number: int, title: str, rows: Sequence[Row]) -> None:
        theirs = published.MDT[number] if is_retouch else {}
        write_table(bench.out / f"table-{number}", title, notes, [row | theirs.get(row["Method"], {}) for row in rows])

    for number, title, methods in (
        (1, "Translators", TRANSLATORS),
        (4, "MDT-Net's ablations, without our histogram step", ABLATIONS),
    ):
        if number in tables:
            # The histogram step is the residual's base, so dropping the residual would drop both.
            ids = {"histogram_step": False} if number == 4 and bench.preset != "paper" else {}
            cells = bench.wanted({name: translator(method, **ids) for name, method in methods.items()})
            bench.run(cells.values())
            write(number, f"{title}, over all directions", _quality(bench, cells))
            _pictures(bench, number, find_domains(everything), {n: c for n, c in cells.items() if bench.metrics(c)})

    if 2 in tables:
        rows = []
        for name, method in bench.wanted({"No adaptation": "none", **TRANSLATORS, "Default": "bridge"}).items():
            options = {"network": "deeplabv3plus", **split}
            columns: dict[str, tuple[Cell, str]] = {}
            for source, own in arguments.items():
                others = [argument for argument in everything if argument != own]
                cell = base = Cell(f"from {source} none", "adapt", "none", [own], others, share=0.5, options=options)
                if method != "none":
                    like = None if method == "bridge" else base
                    cell = Cell(f"from {source} {method}", "adapt", method, [own], others, base=like, options=options)
                columns |= {f"{source} → {target}": (cell, target) for target in arguments if target != source}
            rows.append(_dice(bench, name, columns))
        write(2, "Adaptation: mean Dice of DeepLabV3+ on the vendors that it has no labels of", rows)

    if 3 in tables:
        extras = {"real scans only": None} | {name: translator(method) for name, method in TRANSLATORS.items()}
        cells = {
            f"{title}, {name}": Cell(
                f"{network} {name}",
                "train",
                "supervised",
                everything,
                translator=extra,
                options={"network": network, **split},
            )
            for title, network in NETWORKS.items()
            for name, extra in extras.items()
        }
        rows = [_dice(bench, name, {d: (cell, d) for d in arguments}) for name, cell in bench.wanted(cells).items()]
        write(3, "Augmentation: mean Dice when trained on all vendors and on Table 1's translations", rows)


def _dice(bench: Bench, name: str, columns: Mapping[str, tuple[Cell, str]]) -> Row:
    bench.run(cell for cell, _ in columns.values())
    row: Row = {"Method": name}
    if causes := [bench.not_run[cell.name] for cell, _ in columns.values() if cell.name in bench.not_run]:
        return row | {"Not run": causes[0]}
    scores = {
        column: [metrics["summary"][data][AS_SEGMENTED]["mean"]["dice"]["mean"] for metrics in bench.metrics(cell)]
        for column, (cell, data) in columns.items()
    }
    for column, values in scores.items():
        row |= over_seeds(column, values)
    return row | over_seeds("Mean", np.array(list(scores.values()), dtype=float).mean(axis=0).tolist())


def _quality(bench: Bench, cells: Mapping[str, Cell]) -> list[Row]:
    def row(name: str, cell: Cell, kind: str) -> Row:
        result: Row = {"Method": name}
        if not (seeds := bench.metrics(cell)):
            return result | {"Not run": bench.not_run[cell.name]}
        for heading, measure in MEASURES.items():
            means = [fmean(d["rows"][kind][measure]["value"] for d in metrics["directions"]) for metrics in seeds]
            result |= over_seeds(heading, means)
        return result

    untranslated = [row("Untranslated", cell, "untranslated") for cell in cells.values() if bench.metrics(cell)][:1]
    return untranslated + [row(name, cell, "translated") for name, cell in cells.items()]


def _pictures(bench: Bench, number: int, domains: Sequence[Domain], cells: Mapping[str, Cell]) -> None:
    """From the first seed: a test image in every direction, scores by direction, and the training loss."""
    if not cells:
        return
    models = {name: Model(bench.folder(cell) / "run", bench.device) for name, cell in cells.items()}
    plan, tested = next(iter(models.values())).plan, held_out(domains)

    def example(domain: Domain) -> Scan:
        cases: list[Case] = [c for c in domain.cases if c.name in tested] or domain.part("test") or domain.part("train")
        return read_image(cases[0].image)

    def shown(scan: Scan) -> Any:
        sliced = pictures.in_slices(scan, plan.geometry)
        return pictures.overlay(sliced, plan.domains[0], len(sliced.voxels) // 2, None, scan.is_picture)

    rows = {}
    for source, target in permutations(domains, 2):
        scan = example(source)
        stored = Scan(scan.voxels.astype(scan.stored_as), scan.affine, is_picture=scan.is_picture)
        row = {"Source": shown(scan)}
        for name, model in models.items():
            result = model.predict(stored, domain=source.name, to=target.name)["translations"][target.name]
            row[name] = shown(Scan(result.voxels, result.affine, is_picture=scan.is_picture))
        rows[f"{source.name} → {target.name}"] = row | {"A real target": shown(example(target))}
    write_grid(bench.out / f"table-{number}-translations.png", rows)

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    *bars, losses = figure.subplots(1, 3)
    for index, (name, cell) in enumerate(cells.items()):
        directions = bench.metrics(cell)[0]["directions"]
        places = np.arange(len(directions)) + 0.8 * (index + 0.5) / len(cells) - 0.4
        for axes, heading in zip(bars, ("FID", "LPIPS similarity (%)"), strict=True):
            values = [direction["rows"]["translated"][MEASURES[heading]]["value"] for direction in directions]
            axes.bar(places, values, 0.8 / len(cells), label=name, color=f"C{index}")
            titles = [f"{direction['source']}\n↓\n{direction['target']}" for direction in directions]
            axes.set_xticks(range(len(titles)), titles, parse_math=False, fontsize=7)
            axes.set_title(heading)
        curves = read_json(bench.folder(cell) / "run/stages/translator/history.json")["curves"]
        if "domain" in curves:
            losses.plot(*np.transpose(curves["domain"]), color=f"C{index}")
    losses.set(title="MDT-Net's domain loss", xlabel="step", yscale="log")
    figure.legend(*bars[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(cells))
    save_figure(figure, bench.out / f"table-{number}-scores.png")
