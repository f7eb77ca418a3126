"""Writing the cases that were found as a list, which reads back to the same cases and splits."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import write_csv
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.discovery.path_words import SPLIT_WORDS, words_in
from scanbridge.data.labels.files import Label, StructureFiles, files_in
from scanbridge.data.splits import with_named_test_part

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
        places = _places_by_kind(domain, candidates)
        for case in with_named_test_part(domain).cases:
            files = _images(case) | _labels(case, candidates.get(case.name, []), places)
            row = {"case": case.name} | {column: _path_from(folder, file) for column, file in files.items()}
            row |= {"patient": case.patient or "", "split": "test" if case.part == "test" else case.split or ""}
            rows.append(row | ({"domain": domain.name} if len(domains) > 1 else {}))
    used = dict.fromkeys(column for row in rows for column in row)
    images, labels = ([column for column in used if column.startswith(kind)] for kind in ("image", "label"))
    write_csv(path, rows, ["case", *images, *(sorted(labels) or ["label"]), *(c for c in LAST_COLUMNS if c in used)])


def _images(case: Case) -> dict[str, Path]:
    if len(case.images) == 1:
        return {"image": case.image}
    return {
        f"image {name}": file for name, file in zip(case.channels or range(len(case.images)), case.images, strict=True)
    }


def _kind(mask: Path, case: str) -> frozenset[str]:
    """The words of a mask's path that say neither whose it is nor what it is used for."""
    words = set(words_in(mask.as_posix())) - {*words_in(case), *SPLIT_WORDS}
    return frozenset(word for word in words if not word.isdecimal())


def _places_by_kind(domain: Domain, candidates: Mapping[str, Sequence[Path]]) -> dict[Label | None, int]:
    """A case's only mask goes in the column of the rivals that are named like it, and is deleted along with those."""
    places: dict[frozenset[str], int] = {}
    for name, masks in candidates.items():
        for at, mask in enumerate(masks):
            places.setdefault(_kind(mask, name), at)
    return {c.label: places.get(_kind(c.label, c.name), 0) for c in domain.cases if isinstance(c.label, Path)}


def _labels(case: Case, candidates: Sequence[Path], places: Mapping[Label | None, int]) -> dict[str, Path]:
    if isinstance(case.label, StructureFiles):
        return {f"label {name}": file for name, file in zip(case.label.names, case.label.files, strict=True)}
    files = files_in(case.label) or candidates
    return {"label" + f" {at + 1}" * bool(at): file for at, file in enumerate(files, places.get(case.label, 0))}


def _path_from(folder: Path, file: Path) -> str:
    """Relative to the list if it lies below it, so that the two can move together."""
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else os.fspath(file)
