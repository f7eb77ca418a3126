"""Writing the cases that were found as a list, which reads back to the same cases and splits."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from scanbridge.data.dataset import Case, Domain
from scanbridge.data.label_files import StructureFiles
from scanbridge.data.splits import with_named_test_part
from scanbridge.errors import UserError
from scanbridge.files import write_csv

LAST_COLUMNS = ("patient", "split", "domain")


def _require_new(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise UserError(f"--list: {path} would be a CSV table. End its name with .csv.")
    if path.exists():
        raise UserError(f"--list: {path} exists, and may hold your edits. Delete it, or choose another name.")


def write_list(domains: Sequence[Domain], path: Path) -> None:
    """A case whose label is in doubt gets a column `label` for each candidate, for the user to choose from."""
    _require_new(path)
    rows, folder = [], path.absolute().parent
    for domain in domains:
        candidates: dict[str, list[Path]] = {}
        for doubt in domain.doubts:
            for case in doubt.cases:
                candidates.setdefault(case.name, []).extend(doubt.masks)
        for case in with_named_test_part(domain).cases:
            files = _images(case) | _labels(case, candidates.get(case.name, []))
            row = {"case": case.name} | {column: _path_from(folder, file) for column, file in files.items()}
            row |= {"patient": case.patient or "", "split": "test" if case.part == "test" else case.split or ""}
            rows.append(row | ({"domain": domain.name} if len(domains) > 1 else {}))
    used = dict.fromkeys(column for row in rows for column in row)
    images, labels = ([column for column in used if column.startswith(kind)] for kind in ("image", "label"))
    write_csv(path, rows, ["case", *images, *(labels or ["label"]), *(c for c in LAST_COLUMNS if c in used)])


def _images(case: Case) -> dict[str, Path]:
    if len(case.images) == 1:
        return {"image": case.image}
    return {
        f"image {name}": file for name, file in zip(case.channels or range(len(case.images)), case.images, strict=True)
    }


def _labels(case: Case, candidates: Sequence[Path]) -> dict[str, Path]:
    if isinstance(case.label, StructureFiles):
        return {f"label {name}": file for name, file in zip(case.label.names, case.label.files, strict=True)}
    files = [case.label] if case.label else candidates
    return {"label" + f" {at + 1}" * bool(at): file for at, file in enumerate(files)}


def _path_from(folder: Path, file: Path) -> str:
    """Relative to the list if it lies below it, so that the two can move together."""
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else os.fspath(file)
