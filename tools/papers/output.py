"""Tables as Markdown and CSV, and grids of pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from papers.bench import Bench
from scanbridge.common.files import atomic, write_csv, write_text
from scanbridge.data.dataset import Domain
from scanbridge.phantoms import is_phantom
from scanbridge.report.templating import markdown

Row = dict[str, Any]


def about(bench: Bench, domains: Sequence[Domain]) -> str:
    synthetic = " These scans are synthetic: their scores say nothing about patients." * is_phantom(domains[0].folder)
    return f"Test cases of {markdown(', '.join(domain.name for domain in domains))}. {bench.budget}{synthetic}"


def over_seeds(name: str, values: Sequence[float | None]) -> Row:
    """The mean, and with several seeds their SD. One undefined value leaves both undefined."""
    known = np.array(values, dtype=float)
    defined = bool(known.size) and not np.isnan(known).any()
    spread = {f"{name} SD": float(known.std(ddof=1)) if defined else None} if len(values) > 1 else {}
    return {name: float(known.mean()) if defined else None} | spread


def write_table(path: Path, title: str, notes: Sequence[str], rows: Sequence[Row]) -> None:
    if not rows:
        return
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    write_csv(path.with_suffix(".csv"), [{column: row.get(column) for column in columns} for row in rows])
    shown = [column for column in columns if not column.endswith(" SD")]

    def text(row: Row, column: str) -> str:
        value, spread = row.get(column, ""), row.get(f"{column} SD")
        if isinstance(value, float):
            return f"{value:.1f}" + ("" if spread is None else f" ± {spread:.1f}")
        return "n/a" if value is None else markdown(value)

    lines = [list(map(markdown, shown)), ["---"] * len(shown), *([text(row, c) for c in shown] for row in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    write_text(path.with_suffix(".md"), "\n\n".join([f"# {title}", *notes, table]) + "\n")


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=110)


def write_grid(path: Path, rows: Mapping[str, Mapping[str, Any]]) -> None:
    """Pictures by row and column title."""
    if not rows:
        return
    columns = list(next(iter(rows.values())))
    figure = Figure(figsize=(2 * len(columns), 1.8 * len(rows) + 0.4), layout="compressed")
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for line, (name, pictures) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name, parse_math=False, fontsize=9)
        for axes, column in zip(line, columns, strict=True):
            axes.imshow(pictures[column])
            axes.set(xticks=[], yticks=[])
    for axes, column in zip(grid[0], columns, strict=True):
        axes.set_title(column, parse_math=False, fontsize=9)
    save_figure(figure, path)
