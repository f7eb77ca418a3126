"""BIDS's `dseg.tsv`, which names the values of the masks that it belongs to."""

from __future__ import annotations

import csv
from pathlib import Path

from scanbridge.common.errors import UserError


def bids_names(path: Path) -> dict[int, str]:
    """By value, without the background's 0."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        rows = [[" ".join(cell.split()) for cell in row] for row in csv.reader(lines, delimiter="\t")]
        header, *rows = filter(any, rows)
        index, name = map([column.casefold() for column in header].index, ("index", "name"))
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"{path}: must begin with the columns index and name, with tabs between, in UTF-8. Correct it."
        ) from error
    names: dict[int, str] = {}
    for row in rows:
        if len(row) <= max(index, name) or not (digits := row[index].removesuffix(".0")).isdecimal() or not row[name]:
            raise UserError(f"{path}: the row {' '.join(row)!r} is not a whole index with a name. Correct it.")
        if int(digits) in names or row[name] in names.values():
            raise UserError(f"{path}: two labels share a name or a value. Give each structure its own.")
        names[int(digits)] = row[name]
    return {value: text for value, text in names.items() if value}
