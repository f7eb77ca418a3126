"""Summaries of per-case scores, as JSON, CSV and text."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.common.files import write_csv, write_json
from scanbridge.io.outputs import recorded
from scanbridge.metrics.scores import ALL, LARGEST, MEASURES, STATUSES, Row

FORMAT_VERSION = 2  # version 1 had spurious structures in its means, and millimetres for pictures
AS_SEGMENTED = "as_segmented"  # the largest component of one-piece structures, and all of the others
HEADINGS = {
    "dice": "Dice",
    "asd_voxels": "ASD (voxels)",
    "asd_mm": "ASD (mm)",
    "hd95_mm": "HD95 (mm)",
    "asd_pixels": "ASD (pixels)",
    "hd95_pixels": "HD95 (pixels)",
}
COUNTS = {"found": "Found", "missed": "Missed", "spurious": "Falsely found"}


def is_labelled(row: Row) -> bool:
    """Only these rows enter a mean. The label alone decides it, so the means of all models cover the same cases."""
    return row["status"] in ("found", "missed")


def mean_dice(rows: Iterable[Row]) -> float | None:
    """Of one case's rows, over the structures that its label holds. None if it holds none."""
    return _mean_and_sd([row["dice"] for row in rows if is_labelled(row)])["mean"]


def is_false_alarm(rows: Sequence[Row]) -> bool:
    """Whether a case's label holds nothing, and its mask holds something."""
    return mean_dice(rows) is None and any(row["status"] == "spurious" for row in rows)


def by_case(rows: Iterable[Row]) -> dict[str, list[Row]]:
    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(row["case"], []).append(row)
    return cases


def worst_first(cases: Mapping[str, Sequence[Row]]) -> list[str]:
    """By rising mean Dice. False alarms count as 0, and cases that are rightly empty come last."""

    def rank(case: str) -> float:
        dice = 0 if is_false_alarm(cases[case]) else mean_dice(cases[case])
        return math.inf if dice is None else dice

    return sorted(cases, key=rank)


def _mean_and_sd(values: Sequence[float | None]) -> dict[str, float | None]:
    """One undefined distance leaves the mean undefined. Dropping it would reward the miss."""
    if not values or None in values:
        return {"mean": None, "sd": None}
    numbers = np.array(values, dtype=float)
    return {"mean": float(numbers.mean()), "sd": float(numbers.std())}


def _summarise(rows: Sequence[Row]) -> dict[str, Any]:
    """Average each case's structures first, so that the SD is across cases."""
    cases = by_case(filter(is_labelled, rows)).values()
    counts = {"cases": len(cases)} | {status: sum(row["status"] == status for row in rows) for status in STATUSES}
    return counts | {
        measure: _mean_and_sd([_mean_and_sd([row.get(measure) for row in case])["mean"] for case in cases])
        for measure in MEASURES
        if any(measure in row for row in rows)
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


def headings_of(table: dict[str, Any]) -> dict[str, str]:
    """By measure. Distances are in millimetres or in pixels, as the table's scans allow."""
    return {measure: heading for measure, heading in HEADINGS.items() if measure in table["mean"]}


def table_paths(folder: Path) -> list[Path]:
    return [folder / "metrics.json", folder / "cases.csv", folder / "summary.csv"]


def write_tables(folder: Path, rows: Sequence[Row], one_piece: Collection[str]) -> None:
    summary = summarise(rows, one_piece)
    flat = [
        {"data": data, "components": components, "structure": name}
        | {count: figures[count] for count in ("cases", *STATUSES)}
        | {f"{measure}_{key}": value for measure in MEASURES for key, value in figures.get(measure, {}).items()}
        for data, tables in summary.items()
        for components, table in tables.items()
        for name, figures in table_lines(table)
    ]
    json_path, *csv_paths = table_paths(folder)
    with recorded(folder, json_path) as scratch:
        write_json(scratch, {"format_version": FORMAT_VERSION, "summary": summary, "cases": list(rows)})
    for path, lines in zip(csv_paths, (rows, flat), strict=True):
        with recorded(folder, path) as scratch:
            write_csv(scratch, lines, list(dict.fromkeys(column for line in lines for column in line)))


def format_figure(figure: dict[str, float | None] | None) -> str:
    if not figure or figure["mean"] is None:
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


def format_dice(rows: Sequence[Row]) -> str:
    """The mean of some rows of one case, or why they have none."""
    if (dice := mean_dice(rows)) is not None:
        return f"{dice:.1f}"
    return "falsely found" if is_false_alarm(rows) else "absent" if rows else "not labelled"


def format_counts(figures: dict[str, Any]) -> str:
    return ", ".join(f"{figures[status]} {heading.lower()}" for status, heading in COUNTS.items())


def format_tables(metrics: dict[str, Any]) -> str:
    """A `metrics.json` for the terminal."""
    lines = []
    for data, tables in metrics["summary"].items():
        table, rows = tables[AS_SEGMENTED], [row for row in metrics["cases"] if row["data"] == data]
        headings = headings_of(table)
        cells = [[f"{data}, {len(by_case(rows))} cases", *headings.values(), *COUNTS.values()]]
        cells += [
            [name, *(format_figure(figures.get(each)) for each in headings), *(str(figures[each]) for each in COUNTS)]
            for name, figures in table_lines(table)
        ]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        for name, *others in cells:
            lines.append("   ".join([name.ljust(first), *map(str.rjust, others, widths)]))
        if not all(map(is_labelled, rows)):
            lines.append("Each mean covers the cases whose label holds the structure: those found and those missed.")
        if missing := by_case(row for row in rows if row.get("mask_missing")):
            lines.append(f"These cases have no mask, and count as missed with Dice 0: {', '.join(missing)}")
        lines += filter(None, [overlap_warning(rows)])
    return "\n".join(lines)
