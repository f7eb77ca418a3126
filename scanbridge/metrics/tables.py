"""Summaries of per-case scores, as JSON, CSV and text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.common.files import write_csv, write_json
from scanbridge.io.outputs import recorded
from scanbridge.metrics.scores import ALL, LARGEST, MEASURES, Row

FORMAT_VERSION = 1
AS_SEGMENTED = "as_segmented"  # the largest component of one-piece structures, and all of the others
HEADINGS = {"dice": "Dice", "asd_voxels": "ASD (voxels)", "asd_mm": "ASD (mm)", "hd95_mm": "HD95 (mm)"}


def _mean_and_sd(values: Sequence[float | None]) -> dict[str, float | None]:
    """One undefined distance leaves the mean undefined. Dropping it would reward the miss."""
    if not values or None in values:
        return {"mean": None, "sd": None}
    numbers = np.array(values, dtype=float)
    return {"mean": float(numbers.mean()), "sd": float(numbers.std())}


def _summarise(rows: Sequence[Row]) -> dict[str, Any]:
    """Average each case's structures first, so that the SD is across cases."""
    by_case: dict[str, list[Row]] = {}
    for row in rows:
        if row["status"] != "absent":
            by_case.setdefault(row["case"], []).append(row)
    counts = {"cases": len(by_case)} | {s: sum(row["status"] == s for row in rows) for s in ("missed", "spurious")}
    return counts | {
        measure: _mean_and_sd([_mean_and_sd([row[measure] for row in case])["mean"] for case in by_case.values()])
        for measure in MEASURES
    }


def as_segmented(rows: Sequence[Row], one_piece: Collection[str]) -> list[Row]:
    return [row for row in rows if row["components"] == (LARGEST if row["structure"] in one_piece else ALL)]


def summarise(rows: Sequence[Row], one_piece: Collection[str]) -> dict[str, Any]:
    """By data folder and choice of components: each structure's figures, and their `mean`."""
    summary: dict[str, Any] = {}
    for data in dict.fromkeys(row["data"] for row in rows):
        own = [row for row in rows if row["data"] == data]
        choices = {AS_SEGMENTED: as_segmented(own, one_piece)}
        choices |= {
            components: [row for row in own if row["components"] == components] for components in (ALL, LARGEST)
        }
        summary[data] = {
            components: {
                "structures": {
                    name: _summarise([row for row in chosen if row["structure"] == name])
                    for name in dict.fromkeys(row["structure"] for row in chosen)
                },
                "mean": _summarise(chosen),
            }
            for components, chosen in choices.items()
        }
    return summary


def table_lines(table: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [*table["structures"].items(), ("mean", table["mean"])]


def table_paths(folder: Path) -> list[Path]:
    return [folder / "metrics.json", folder / "cases.csv", folder / "summary.csv"]


def write_tables(folder: Path, rows: Sequence[Row], one_piece: Collection[str]) -> None:
    summary = summarise(rows, one_piece)
    flat = [
        {"data": data, "components": components, "structure": name}
        | {count: figures[count] for count in ("cases", "missed", "spurious")}
        | {f"{measure}_{key}": value for measure in MEASURES for key, value in figures[measure].items()}
        for data, tables in summary.items()
        for components, table in tables.items()
        for name, figures in table_lines(table)
    ]
    content = {"format_version": FORMAT_VERSION, "summary": summary, "cases": list(rows)}
    writers = (write_json, write_csv, write_csv)
    for path, write, table in zip(table_paths(folder), writers, (content, rows, flat), strict=True):
        with recorded(folder, path) as scratch:
            write(scratch, table)  # type: ignore[arg-type,operator]


def format_figure(figure: dict[str, float | None]) -> str:
    if figure["mean"] is None:
        return "n/a"
    digits = 3 if 0 < figure["mean"] < 0.5 else 1  # distances in OCT are micrometres
    return f"{figure['mean']:.{digits}f} ± {figure['sd']:.{digits}f}"


def overlap_warning(rows: Sequence[Row]) -> str:
    """What to say where the scored cases may have been trained on, or nothing."""
    if trained := dict.fromkeys(row["case"] for row in rows if row["labels_trained_on"]):
        return f"The model was trained on these cases' labels, so they flatter it: {', '.join(trained)}"
    if any(row["labels_trained_on"] is None for row in rows):
        return "Without the run's splits, it is not known whether these cases were trained on."
    return ""


def format_tables(metrics: dict[str, Any]) -> str:
    """A `metrics.json` for the terminal."""
    lines = []
    for data, tables in metrics["summary"].items():
        table = tables[AS_SEGMENTED]
        cells = [[f"{data}, {table['mean']['cases']} cases", *HEADINGS.values(), "Missed", "Spurious"]]
        cells += [
            [
                name,
                *(format_figure(figures[measure]) for measure in MEASURES),
                str(figures["missed"]),
                str(figures["spurious"]),
            ]
            for name, figures in table_lines(table)
        ]
        width = max(len(line[0]) for line in cells)
        lines += [line[0].ljust(width) + "".join(cell.rjust(15) for cell in line[1:]) for line in cells]
        lines += filter(None, [overlap_warning([row for row in metrics["cases"] if row["data"] == data])])
    return "\n".join(lines)
