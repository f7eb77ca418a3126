"""MDT-Net's Tables 1 to 4 and Figs. 2 to 4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from papers import figures, published
from papers.bench import TRANSLATORS, Bench, Cell, labelled_hold_out
from papers.output import Row, about, over_seeds, save_figure, write_grid, write_table
from scanbridge.common.errors import UserError
from scanbridge.common.files import digest
from scanbridge.data.dataset import Domain
from scanbridge.data.layouts import find_domains
from scanbridge.metrics.tables import AS_SEGMENTED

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
        base = translator("mdt", **ids) if method.startswith("mdt-") else None
        return Cell(name, "train-translator", method, everything, ids=ids, keeps=keeps, base=base, options=split)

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
            if done := {name: cell for name, cell in cells.items() if bench.metrics(cell)}:
                grid = figures.directions(bench, find_domains(everything), held_out(domains), done)
                write_grid(bench.out / f"table-{number}-translations.png", grid)
                save_figure(figures.scores(bench, done), bench.out / f"table-{number}-scores.png")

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
        cells = {}
        for title, network in NETWORKS.items():
            options = {"network": network, **split}
            real = Cell(f"{network} real scans only", "train", "supervised", everything, options=options)
            cells[f"{title}, real scans only"] = real
            for name, method in TRANSLATORS.items():
                extra = translator(method)
                cells[f"{title}, {name}"] = replace(real, name=f"{network} {name}", base=real, translator=extra)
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
    row |= over_seeds("Mean", np.array(list(scores.values()), dtype=float).mean(axis=0).tolist())
    return row | {"Steps": bench.steps_taken(*(cell for cell, _ in columns.values()))}


def _quality(bench: Bench, cells: Mapping[str, Cell]) -> list[Row]:
    def row(name: str, cell: Cell, kind: str) -> Row:
        result: Row = {"Method": name}
        if not (seeds := bench.metrics(cell)):
            return result | {"Not run": bench.not_run[cell.name]}
        for heading, measure in MEASURES.items():
            means = [fmean(d["rows"][kind][measure]["value"] for d in metrics["directions"]) for metrics in seeds]
            result |= over_seeds(heading, means)
        return result | {"Steps": bench.steps_taken(cell) if kind == "translated" else ""}

    untranslated = [row("Untranslated", cell, "untranslated") for cell in cells.values() if bench.metrics(cell)][:1]
    return untranslated + [row(name, cell, "translated") for name, cell in cells.items()]
