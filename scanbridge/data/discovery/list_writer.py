"""Writing the cases that were found as a list, which reads back to the same cases and splits."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import write_csv
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.discovery.path_words import PART_ENDINGS, SPLIT_WORDS, words_in
from scanbridge.data.labels.files import StructureFiles, files_in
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
        candidates = _candidates(domain)
        # A guess of two groupings is made again when the list is read, unless the user fills this column in.
        is_sure = not domain.patient_doubt and not any(case.kin for case in domain.cases)
        for case in with_named_test_part(domain).cases:
            files = _images(case) | (candidates.get(case.name) or _labels(case))
            row = {"case": case.name} | {column: _path_from(folder, file) for column, file in files.items()}
            row["patient"] = (case.patient or "") * is_sure
            row |= {"split": "test" if case.part == "test" else case.split or ""}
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
    words = set(words_in(mask.as_posix())) - {*words_in(case), *SPLIT_WORDS, *map(str.lower, PART_ENDINGS)}
    return frozenset(word for word in words if not word.isdecimal())


def _candidates(domain: Domain) -> dict[str, dict[str, Path]]:
    """By case, the masks to choose from. Those of one kind share a column, so that they can be deleted together."""
    masks: dict[str, dict[Path, str]] = defaultdict(dict)
    for doubt in domain.doubts:
        for case in doubt.cases:
            masks[case.name] |= dict(zip_longest(doubt.masks, doubt.names, fillvalue=""))  # type: ignore[arg-type]
    for case in domain.cases if masks else ():
        masks[case.name] |= dict.fromkeys(files_in(case.label), "") if isinstance(case.label, Path) else {}
    has_rivals = any(len(own) > 1 for own in masks.values())
    places: dict[Hashable, int] = {}
    columns: dict[str, dict[str, Path]] = defaultdict(dict)
    for case_name, own in masks.items():
        seen: Counter[Hashable] = Counter()
        for mask, name in own.items():
            kind = (name if has_rivals else "", _kind(mask, case_name))
            seen[kind] += 1
            at = places.setdefault((kind, seen[kind]), len(places))
            columns[case_name]["label" + f" {at + 1}" * bool(at)] = mask
    return columns


def _labels(case: Case) -> dict[str, Path]:
    if not isinstance(case.label, StructureFiles):
        return {"label": files_in(case.label)[0]} if case.label else {}
    # The parts of one structure have columns of one name. Spaces, which the reader drops, keep them apart here.
    names = case.label.names
    return {f"label {names[at]}" + " " * names[:at].count(names[at]): f for at, f in enumerate(case.label.files)}


def _path_from(folder: Path, file: Path) -> str:
    """Relative to the list if it lies below it, so that the two can move together."""
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else os.fspath(file)
